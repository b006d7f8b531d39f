// The twins of kit/src/workload.rs and kit/src/timing.rs, which say what each part is for.

package main

import (
	"math"
	"syscall"
	"time"
)

const (
	yields     = 100
	equalTasks = 1000
	busyTasks  = 8
	busyTurns  = 125
	capacity   = 128
	lockers    = 8
	locks      = 1000
	window     = 0.04
)

//go:noinline
func compute() uint64 {
	bits := uint64(1)
	for range 50_000 {
		bits ^= bits << 13
		bits ^= bits >> 7
		bits ^= bits << 17
	}
	return bits
}

func timeEach(batch int, run func(batches int)) {
	run(1)
	batches := 1
	for {
		start, cpuBefore := time.Now(), cpuSeconds()
		run(batches)
		seconds := time.Since(start).Seconds()
		if seconds >= window {
			scale := 1e9 / float64(batches*batch)
			report(map[string]float64{"ns": seconds * scale, "cpu_ns": (cpuSeconds() - cpuBefore) * scale})
			return
		}
		batches = int(math.Ceil(float64(batches) * min(1.25*window/seconds, 30)))
	}
}

// cpuSeconds is the CPU time of all of this process's threads.
func cpuSeconds() float64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}
