// The jobs on Go, with the arguments and the output of the Rust contenders.
package main

import (
	"encoding/json"
	"log"
	"os"
	"runtime"
	"strconv"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		log.Fatal("error: argument 1 must be the job")
	}
	runtime.GOMAXPROCS(1)
	job := os.Args[1]
	if run, found := onWorkers[job]; found {
		runtime.GOMAXPROCS(count())
		run()
		return
	}
	switch job {
	case "fib":
		serve(answerFib)
	case "fib-across":
		runtime.GOMAXPROCS(count())
		serve(answerFib)
	case "echo":
		serve(answerEcho)
	case "http":
		serveHTTP()
	case "yield":
		takeTurns(count())
	case "spawn":
		spawnAndJoin(count())
	case "round-trip":
		roundTrip()
	case "park":
		park(count())
	default:
		log.Fatalf("error: there is no job %q", job)
	}
}

// count is the number that follows the job.
func count() int {
	number, err := strconv.Atoi(os.Args[len(os.Args)-1])
	check(err)
	return number
}

func report(figures map[string]float64) {
	check(json.NewEncoder(os.Stdout).Encode(figures))
}

func check(err error) {
	if err != nil {
		log.Fatal("error: ", err)
	}
}
