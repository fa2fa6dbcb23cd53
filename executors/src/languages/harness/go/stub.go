// Package stub carries calls from the tests' process to the completion's.
//
// A request is a line of hex on the completion's stdin. The reply is a record separator and a line of hex
// on its stdout. Whatever else it prints, the tests print in its place.
package stub

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"fmt"
	"os"
	"reflect"
	"sync"
	"syscall"

	"temper/wire"
)

// After this many calls, the judge is told that they are what takes the time.
const manyCalls = 2000

var (
	calls    int
	turn     sync.Mutex
	requests *os.File
	replies  *bufio.Reader
)

// Connect starts the completion's process if it has not been started, and gives the secret.
var Connect = sync.OnceValue(func() (secret uint64) {
	// The completion must not reach this program, its memory or its input.
	_, unread := fmt.Scan(&secret)
	_, _, refused := syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_DUMPABLE, 0, 0)
	if unread != nil || refused != 0 || os.Remove("main") != nil {
		lose()
	}
	stdin, toCompletion, _ := os.Pipe()
	fromCompletion, stdout, _ := os.Pipe()
	files := []uintptr{stdin.Fd(), stdout.Fd(), 2}
	if _, err := syscall.ForkExec("./answer", []string{"./answer"}, &syscall.ProcAttr{Env: os.Environ(), Files: files}); err != nil {
		lose()
	}
	stdin.Close()
	stdout.Close()
	requests, replies = toCompletion, bufio.NewReader(fromCompletion)
	return secret
})

// Of gives a function of the same type, which calls the completion.
func Of[F any](F) F {
	kind := reflect.TypeFor[F]()
	call := func(arguments []reflect.Value) (results []reflect.Value) {
		reply := ask(wire.Encode(arguments...))
		if problem := reply.Decode(reflect.TypeFor[any]()); !problem.IsNil() {
			panic(problem.Interface())
		}
		for _, argument := range arguments {
			restore(argument, reply.Decode(argument.Type()))
		}
		for i := range kind.NumOut() {
			results = append(results, reply.Decode(kind.Out(i)))
		}
		return results
	}
	return reflect.MakeFunc(kind, call).Interface().(F)
}

// Serve calls function for each request, and ends the process.
func Serve(function any) {
	input, output := bufio.NewReader(os.Stdin), os.Stdout
	os.Stdin, _ = os.Open(os.DevNull)
	for {
		line, err := input.ReadBytes('\n')
		if err != nil {
			os.Exit(0)
		}
		fmt.Fprintf(output, "\x1e%x\n", respond(reflect.ValueOf(function), message(line)))
	}
}

// The reply has what it panicked with, or nil, the arguments as they are now, and the results.
func respond(function reflect.Value, request *wire.Reader) (reply []byte) {
	var problem any
	defer func() {
		if problem = recover(); problem != nil {
			if _, isError := problem.(error); !isError {
				problem = fmt.Sprint(problem)
			}
			reply = wire.Encode(reflect.ValueOf(&problem).Elem())
		}
	}()
	kind := function.Type()
	arguments := make([]reflect.Value, kind.NumIn())
	for i := range arguments {
		arguments[i] = request.Decode(kind.In(i))
	}
	call := function.Call
	if kind.IsVariadic() {
		call = function.CallSlice
	}
	results := call(arguments)
	return wire.Encode(append(append([]reflect.Value{reflect.ValueOf(&problem).Elem()}, arguments...), results...)...)
}

func ask(request []byte) *wire.Reader {
	turn.Lock()
	defer turn.Unlock()
	secret := Connect()
	if calls++; calls == manyCalls {
		fmt.Print("\n\x1ebusy ", secret, "\n")
	}
	fmt.Fprintf(requests, "%x\n", request)
	for {
		line, err := replies.ReadBytes('\n')
		if err != nil {
			lose()
		}
		mark := bytes.LastIndexByte(line, '\x1e')
		if mark >= 0 {
			os.Stdout.Write(line[:mark])
			return message(line[mark+1:])
		}
		os.Stdout.Write(line)
	}
}

func message(line []byte) *wire.Reader {
	decoded, _ := hex.DecodeString(string(bytes.TrimSpace(line)))
	return wire.NewReader(decoded)
}

// Makes the completion's changes to a slice or a map in the tests' own.
func restore(original, changed reflect.Value) {
	if original.Kind() == reflect.Interface {
		original, changed = original.Elem(), changed.Elem()
	}
	if !original.IsValid() || !changed.IsValid() || original.Type() != changed.Type() {
		return
	}
	switch original.Kind() {
	case reflect.Slice:
		reflect.Copy(original, changed)
	case reflect.Map:
		original.Clear()
		for each := changed.MapRange(); each.Next(); {
			original.SetMapIndex(each.Key(), each.Value())
		}
	}
}

// If this were a panic, a test that expects one would pass.
func lose() {
	os.Stderr.WriteString("error: the answer's process ended before the tests did\n")
	os.Exit(1)
}
