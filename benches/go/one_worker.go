// The scheduler's costs on one thread.

package main

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"
)

// sideBySide starts count goroutines, and then waits for them all.
func sideBySide(count int, task func()) {
	var group sync.WaitGroup
	for range count {
		group.Go(task)
	}
	group.Wait()
}

func takeTurns(tasks int) {
	timeEach(tasks*yields, func(batches int) {
		sideBySide(tasks, func() {
			for range batches * yields {
				runtime.Gosched()
			}
		})
	})
}

func spawnAndJoin(tasks int) {
	var group sync.WaitGroup
	task := func() { group.Done() } // It is made once, so a spawn allocates no closure.
	timeEach(tasks, func(batches int) {
		for range batches {
			group.Add(tasks)
			for range tasks {
				go task()
			}
			group.Wait()
		}
	})
}

func roundTrip() {
	questions, answers := make(chan int), make(chan int)
	go func() {
		for number := range questions {
			answers <- number
		}
	}()
	timeEach(1, func(trips int) {
		for number := range trips {
			questions <- number
			expect(<-answers, number)
		}
	})
}

func expect(got, wanted int) {
	if got != wanted {
		panic(fmt.Sprintf("got %d, not %d", got, wanted))
	}
}

func park(tasks int) {
	var started, ended sync.WaitGroup
	release := make(chan struct{})
	task := func() {
		started.Done()
		<-release
	}

	before := footprint()
	started.Add(tasks)
	for range tasks {
		ended.Go(task)
	}
	started.Wait()
	parked := footprint()

	close(release)
	ended.Wait()
	time.Sleep(time.Second)
	report(map[string]float64{
		"tasks":    float64(tasks),
		"bytes":    (parked - before) / float64(tasks),
		"returned": (parked - footprint()) / (parked - before),
	})
}

// footprint is resident memory and page tables, in bytes.
func footprint() (bytes float64) {
	status, err := os.ReadFile("/proc/self/status")
	check(err)
	for line := range strings.Lines(string(status)) {
		var name string
		var kibibytes float64
		if _, err := fmt.Sscan(line, &name, &kibibytes); err == nil && (name == "VmRSS:" || name == "VmPTE:") {
			bytes += 1024 * kibibytes
		}
	}
	return bytes
}
