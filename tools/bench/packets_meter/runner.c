#include "runner.h"

#include <bpf/bpf.h>
#include <err.h>
#include <sys/mman.h>

#include "generator.skel.h"

/* Returns the kernel's own timing, since the call as a whole also waits for RCU. */
static uint32_t test_run(const struct runner *runner, int program, struct frame *frame,
			 unsigned repeat)
{
	struct xdp_md context = { .data_end = frame->size, .ingress_ifindex = runner->ifindex };
	struct bpf_test_run_opts options = {
		.sz = sizeof(options),
		.data_in = frame->bytes,
		.data_size_in = frame->size,
		.data_out = frame->bytes,
		.data_size_out = sizeof(frame->bytes),
		.ctx_in = &context,
		.ctx_size_in = sizeof(context),
		.repeat = repeat,
	};

	if (bpf_prog_test_run_opts(program, &options))
		err(1, "cannot run %s", runner->name);
	if (options.retval != XDP_TX && options.retval != XDP_REDIRECT)
		errx(1, "%s did not forward a packet: XDP action %u", runner->name, options.retval);
	frame->size = options.data_size_out;
	return options.duration;
}

/* Fails only if the two programs disagree on multi-buffer support, which forbids a tail call. */
static bool load_generator(struct runner *runner, uint32_t flags, uint32_t tape_length)
{
	generator_bpf__destroy(runner->generator);

	struct generator_bpf *generator = runner->generator = generator_bpf__open();

	if (!generator)
		err(1, "cannot open the generator");
	generator->rodata->places = runner->frame.places;
	generator->rodata->frame_bytes = runner->frame.size;
	bpf_map__set_max_entries(generator->maps.tape, tape_length);
	bpf_program__set_flags(generator->progs.generate, flags);
	if (generator_bpf__load(generator))
		err(1, "cannot load the generator");

	int program = runner->program == BASELINE ? bpf_program__fd(generator->progs.baseline)
						  : runner->program;

	return !bpf_map_update_elem(bpf_map__fd(generator->maps.measured), &(int){ 0 }, &program,
				    BPF_ANY);
}

static void load_tape(const struct runner *runner, const struct marks *tape, size_t length)
{
	size_t size = length * sizeof(*tape);
	void *mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED,
			    bpf_map__fd(runner->generator->maps.tape), 0);

	if (mapped == MAP_FAILED)
		err(1, "cannot map the tape");
	memcpy(mapped, tape, size);
	munmap(mapped, size);
}

void runner_prepare(struct runner *runner, const struct frame *frame,
		    const struct population *population, enum order order, const struct marks *tape)
{
	uint32_t tape_length = tape ? population->flows : 1;

	runner->frame = *frame;
	if (!load_generator(runner, 0, tape_length) &&
	    !load_generator(runner, BPF_F_XDP_HAS_FRAGS, tape_length))
		err(1, "cannot jump to %s", runner->name);
	if (tape)
		load_tape(runner, tape, tape_length);
	memcpy(runner->generator->bss->head, frame->bytes, HEAD_BYTES);
	runner->generator->bss->population = *population;
	runner->generator->bss->order = order;
}

double runner_time(const struct runner *runner, unsigned packets)
{
	struct frame frame = runner->frame;

	return test_run(runner, bpf_program__fd(runner->generator->progs.generate), &frame,
			packets);
}

struct frame runner_forward(const struct runner *runner, const struct frame *frame,
			    struct marks marks)
{
	struct frame packet = *frame;

	stamp(packet.bytes, packet.places, marks);
	test_run(runner, runner->program, &packet, 1);
	return packet;
}
