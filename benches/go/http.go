// A greeting on net/http.

package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
)

func serveHTTP() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	fmt.Println("listening on", listener.Addr())
	check(http.Serve(listener, http.HandlerFunc(greet)))
}

func greet(response http.ResponseWriter, _ *http.Request) {
	response.Header().Set("Content-Type", "text/plain")
	io.WriteString(response, "Hello, world!\n")
}
