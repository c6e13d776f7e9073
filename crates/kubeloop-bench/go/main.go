// The client-go side of the benchmarks. Each probe prints its figures as one line of JSON, in
// seconds and bytes, under the names that its Rust counterpart uses.
package main

import (
	"encoding/json"
	"log"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"
)

type figures map[string]float64

func main() {
	probes := map[string]func([]string) figures{
		"sync": syncProbe, "queue": queueProbe, "owns": ownsProbe, "operator": operatorProbe,
	}
	if len(os.Args) < 2 || probes[os.Args[1]] == nil || os.Args[1] == "sync" && len(os.Args) < 3 {
		log.Fatal("usage: client-go sync SET [FLAGS] | client-go queue|owns|operator [FLAGS]")
	}
	check(json.NewEncoder(os.Stdout).Encode(probes[os.Args[1]](os.Args[2:])))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func cpu() float64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

// stopwatch returns a function that gives the wall time and the CPU time since now.
func stopwatch() func() (float64, float64) {
	used, start := cpu(), time.Now()
	return func() (float64, float64) { return time.Since(start).Seconds(), cpu() - used }
}

// memory reads one line of /proc/self/status.
func memory(name string) float64 {
	_, rest, _ := strings.Cut(string(must(os.ReadFile("/proc/self/status"))), name+":")
	return must(strconv.ParseFloat(strings.Fields(rest)[0], 64)) * 1024
}

func steadyMemory() float64 {
	// The second collection empties the sync.Pools.
	debug.FreeOSMemory()
	debug.FreeOSMemory()
	return memory("VmRSS")
}

func resetPeak() {
	check(os.WriteFile("/proc/self/clear_refs", []byte("5"), 0))
}

func await(condition func() bool) {
	for !condition() {
		time.Sleep(2 * time.Millisecond)
	}
}
