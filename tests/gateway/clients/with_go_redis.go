// go-redis with no settings but a read timeout that outlasts a failover.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"gopkg.in/redis.v5"
)

func keys(name string) (all []string) {
	for n := 0; n < 100; n++ {
		all = append(all, fmt.Sprint(name, n))
	}
	return all
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	client := redis.NewClient(&redis.Options{
		Addr:        "127.0.0.1:" + os.Args[1],
		ReadTimeout: time.Minute,
	})
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		name, shortest := lines.Text(), time.Hour
		pipe := client.TxPipeline()
		for _, key := range keys(name) {
			pipe.Set(key, key, 10*time.Minute)
		}
		must(pipe.Exec())
		for _, key := range keys(name) {
			if ttl := must(client.TTL(key).Result()); ttl < shortest {
				shortest = ttl
			}
		}
		fmt.Println(string(must(json.Marshal([]any{
			must(client.MGet(keys(name)...).Result()),
			must(client.MGet(keys("before")...).Result()),
			shortest.Seconds(),
		}))))
	}
}
