/* Paced traffic for nat_loads.py, which is more than Python can send.
 *
 *     nat_load serve PORT
 *     nat_load udp|tcp ADDRESS PORT RATE SECONDS [SOURCE...]
 *
 * The server echoes datagrams, and answers each connection once and closes it. Each exchange of a
 * client has a new socket. A client ends on time, whatever rate it has reached, and prints one JSON
 * object. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* A veth under XDP holds 256 frames, and drops the rest if its CPU is busy elsewhere. Two clients
 * together stay below that, so a loss is not the lab's. */
enum { QUERIES_UNDER_WAY = 100 };
enum { CONNECTING_THREADS = 8, PATIENCE_SECONDS = 3, MOST_SOURCES = 64 };

static struct sockaddr_in server = { AF_INET }, sources[MOST_SOURCES];
static long source_count, planned;
static _Atomic long started;
static double rate, began, ends;
static double *delays; /* in seconds; negative if the exchange failed */

static double now()
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int must(int result, const char *what)
{
	if (result < 0) {
		perror(what);
		_exit(1);
	}
	return result;
}

static int open_server(int type)
{
	int fd = must(socket(AF_INET, type, 0), "socket"), size = 64 << 20;

	setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size));
	must(bind(fd, (struct sockaddr *)&server, sizeof(server)), "bind");
	return fd;
}

static void *echo_datagrams(void *fd)
{
	for (char data[512];;) {
		struct sockaddr_in from;
		socklen_t from_size = sizeof(from);
		ssize_t size = recvfrom(*(int *)fd, data, sizeof(data), 0, (struct sockaddr *)&from,
					&from_size);

		if (size >= 0)
			sendto(*(int *)fd, data, size, 0, (struct sockaddr *)&from, from_size);
	}
	return nullptr;
}

static void *answer_connections(void *listener)
{
	for (char data[512];;) {
		int fd = must(accept(*(int *)listener, nullptr, nullptr), "accept");
		ssize_t size = recv(fd, data, sizeof(data), 0);

		if (size > 0)
			send(fd, data, size, MSG_NOSIGNAL);
		close(fd);
	}
	return nullptr;
}

static void serve()
{
	static int udp, tcp;
	pthread_t thread;

	udp = open_server(SOCK_DGRAM);
	tcp = open_server(SOCK_STREAM);
	must(listen(tcp, 4096), "listen");
	pthread_create(&thread, nullptr, echo_datagrams, &udp);
	for (int i = 1; i < CONNECTING_THREADS; i++)
		pthread_create(&thread, nullptr, answer_connections, &tcp);
	answer_connections(&tcp);
}

/* Waits until the next exchange is due, and returns its number, or -1 at the end. */
static long next_turn(double slack)
{
	double time = now();
	long number = time < ends ? started++ : planned;
	double early = began + (double)number / rate - time;

	if (number >= planned)
		return -1;
	if (early > slack)
		usleep((useconds_t)(early * 1e6));
	return number;
}

/* Sends the exchange's number, which the answer must repeat. */
static int ask(int type, long number)
{
	int fd = must(socket(AF_INET, type, 0), "socket");
	struct timeval patience = { PATIENCE_SECONDS };

	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	if (type == SOCK_STREAM)
		setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	if (source_count) {
		setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){ 1 }, sizeof(int));
		must(bind(fd, (struct sockaddr *)&sources[number % source_count], sizeof(*sources)),
		     "bind");
	}
	if (!connect(fd, (struct sockaddr *)&server, sizeof(server)))
		send(fd, &number, sizeof(number), MSG_NOSIGNAL);
	return fd;
}

static bool is_answered(int fd, long number)
{
	long answer;

	return recv(fd, &answer, sizeof(answer), 0) == sizeof(answer) && answer == number;
}

static void finish_query(int fd, long number)
{
	delays[number] = is_answered(fd, number) ? 0 : -1;
	close(fd);
}

/* An answer is read only when its socket's place is needed, so these delays tell nothing. */
static void query()
{
	int sockets[QUERIES_UNDER_WAY];
	long finished = 0, sent = 0;

	for (; next_turn(0.001) >= 0; sent++) {
		if (sent - finished == QUERIES_UNDER_WAY) {
			finish_query(sockets[finished % QUERIES_UNDER_WAY], finished);
			finished++;
		}
		sockets[sent % QUERIES_UNDER_WAY] = ask(SOCK_DGRAM, sent);
	}
	/* Waiting out each loss of a blackout would take minutes. */
	for (sleep(PATIENCE_SECONDS); finished < sent; finished++) {
		fcntl(sockets[finished % QUERIES_UNDER_WAY], F_SETFL, O_NONBLOCK);
		finish_query(sockets[finished % QUERIES_UNDER_WAY], finished);
	}
}

static void *connect_in_turn(void *unused)
{
	for (long number; (number = next_turn(0)) >= 0;) {
		double start = now();
		int fd = ask(SOCK_STREAM, number);
		bool whole = is_answered(fd, number) && !recv(fd, &(char){ 0 }, 1, 0);

		delays[number] = whole ? now() - start : -1;
		close(fd);
	}
	return nullptr;
}

static void connect_on_threads()
{
	pthread_t threads[CONNECTING_THREADS];

	for (int i = 0; i < CONNECTING_THREADS; i++)
		pthread_create(&threads[i], nullptr, connect_in_turn, nullptr);
	for (int i = 0; i < CONNECTING_THREADS; i++)
		pthread_join(threads[i], nullptr);
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

/* The delays are of the last third, by when a load has met whatever it leaves behind. */
static void report()
{
	long total = started < planned ? started : planned, failed = 0;
	double seconds = ends - began, *last = delays + total - total / 3;

	for (long i = 0; i < total; i++)
		failed += delays[i] < 0;
	qsort(last, total / 3, sizeof(*last), compare);
	printf("{\"count\": %ld, \"failed\": %ld, \"rate\": %.0f, \"median_ms\": %.3f, "
	       "\"p99_ms\": %.3f}\n",
	       total, failed, (double)total / seconds, last[total / 6] * 1e3,
	       last[total / 3 * 99 / 100] * 1e3);
}

int main(int count, char **words)
{
	if (count == 3) {
		server.sin_port = htons(strtol(words[2], nullptr, 10));
		serve();
	}
	if (count < 6 || count > 6 + MOST_SOURCES || !inet_aton(words[2], &server.sin_addr))
		return 2;
	server.sin_port = htons(strtol(words[3], nullptr, 10));
	rate = strtod(words[4], nullptr);

	double seconds = strtod(words[5], nullptr);

	planned = (long)(rate * seconds);
	for (; source_count < count - 6; source_count++) {
		sources[source_count].sin_family = AF_INET;
		inet_aton(words[6 + source_count], &sources[source_count].sin_addr);
	}
	if (planned < 3 || !(delays = calloc(planned, sizeof(*delays))))
		return 2;
	began = now();
	ends = began + seconds;
	if (words[1][0] == 'u')
		query();
	else
		connect_on_threads();
	report();
	return 0;
}
