package main

import (
	"flag"
	"fmt"
	"sync"

	"k8s.io/client-go/util/workqueue"
)

// queueProbe adds, gets, forgets and finishes distinct keys. The queue has no name, and so no metrics.
func queueProbe(args []string) figures {
	flags := flag.NewFlagSet("queue", flag.ExitOnError)
	count := flags.Int("keys", 0, "how many keys")
	workers := flags.Int("workers", 1, "how many workers")
	check(flags.Parse(args))

	keys := make([]string, *count)
	for n := range keys {
		keys[n] = fmt.Sprintf("namespace-%02d/deployment-5d8f7c9b6-%07d", n%50, n)
	}
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())

	elapsed := stopwatch()
	var running sync.WaitGroup
	for n := 0; n < *workers; n++ {
		running.Go(func() {
			for {
				key, shutDown := queue.Get()
				if shutDown {
					return
				}
				queue.Forget(key)
				queue.Done(key)
			}
		})
	}
	for _, key := range keys {
		queue.Add(key)
	}
	queue.ShutDown()
	running.Wait()
	wall, cpu := elapsed()
	return figures{"objects": float64(*count), "rate": float64(*count) / wall, "wall": wall, "cpu": cpu}
}
