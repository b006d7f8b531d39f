// A goroutine for each connection.

package main

import (
	"fmt"
	"net"
	"strconv"
)

func serve(answer func(net.Conn)) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	fmt.Println("listening on", listener.Addr())
	for {
		conn, err := listener.Accept()
		check(err)
		go answer(conn)
	}
}

// converse answers until the client leaves.
func converse(conn net.Conn, bufferSize int, answer func(input []byte) []byte) {
	defer conn.Close()
	buffer := make([]byte, bufferSize)
	for {
		count, err := conn.Read(buffer)
		if err == nil {
			_, err = conn.Write(answer(buffer[:count]))
		}
		if err != nil {
			return
		}
	}
}

// answerEcho reads and writes, where io.Copy would splice: it stands for a server that looks at
// its messages.
func answerEcho(conn net.Conn) {
	converse(conn, 128*1024, func(input []byte) []byte { return input })
}

func answerFib(conn net.Conn) {
	var unfinished int
	var replies []byte
	converse(conn, 1024, func(input []byte) []byte {
		replies = replies[:0]
		for _, char := range input {
			switch {
			case char >= '0' && char <= '9':
				unfinished = min(10*unfinished+int(char-'0'), 45)
			case char == '\n':
				replies = strconv.AppendInt(replies, fib(unfinished), 10)
				replies = append(replies, '\n')
				unfinished = 0
			}
		}
		return replies
	})
}

func fib(n int) int64 {
	if n > 2 {
		return fib(n-1) + fib(n-2)
	}
	return 1
}
