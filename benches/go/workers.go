// The jobs for several workers.

package main

import (
	"runtime"
	"sync"
)

var onWorkers = map[string]func(){
	"equal":             equal,
	"uneven":            uneven,
	"round-trip-across": roundTrip,
	"spawn-one":         func() { spawnAndJoin(1) },
	"spawn-four":        func() { spawnAndJoin(4) },
	"stream":            stream,
	"mutex":             contend,
}

func equal() {
	timeEach(1, func(batches int) {
		for range batches {
			sideBySide(equalTasks, func() { compute() })
		}
	})
}

func uneven() {
	timeEach(1, func(batches int) {
		sideBySide(busyTasks, func() {
			for range batches * busyTurns {
				compute()
				runtime.Gosched()
			}
		})
	})
}

func stream() {
	timeEach(1, func(messages int) {
		numbers := make(chan int, capacity)
		go func() {
			for number := range messages {
				numbers <- number
			}
		}()
		for number := range messages {
			expect(<-numbers, number)
		}
	})
}

func contend() {
	timeEach(lockers*locks, func(batches int) {
		var lock sync.Mutex
		total := 0
		sideBySide(lockers, func() {
			for range batches * locks {
				lock.Lock()
				total++
				lock.Unlock()
			}
		})
		expect(total, lockers*batches*locks)
	})
}
