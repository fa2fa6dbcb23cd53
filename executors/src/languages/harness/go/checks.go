// Package checks runs a task's tests, and gives the secret if each ran to its end.
package checks

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
)

var (
	// The tests or the completion may point os.Stdout elsewhere.
	stdout       = os.Stdout
	firstFailure atomic.Pointer[string]
)

// Run ends the process.
func Run(secret uint64, tests ...func(*testing.T)) {
	var passed, skipped atomic.Int64
	run := func(t *testing.T, test func(*testing.T)) {
		finished := false
		// This waits for the test's own subtests.
		t.Cleanup(func() {
			if t.Skipped() && !t.Failed() {
				skipped.Add(1)
			} else if finished && !t.Failed() {
				passed.Add(1)
			}
		})
		defer explain(t)
		test(t)
		finished = true
	}
	all := func(t *testing.T) {
		// A group waits for its parallel tests.
		t.Run("group", func(t *testing.T) {
			for _, test := range tests {
				t.Run("test", func(t *testing.T) { run(t, test) })
			}
		})
		total := int64(len(tests)) - skipped.Load()
		Tell(fmt.Sprintf("counted %d %d %d", secret, passed.Load(), total))
		if total == 0 || passed.Load() < total {
			Fail(t, "failed a test did not pass")
		}
		if failure := firstFailure.Load(); failure != nil {
			Tell(*failure)
		} else {
			Tell(fmt.Sprint("passed ", secret))
		}
		os.Exit(0)
	}
	matches := func(string, string) (bool, error) { return true, nil }
	testing.Main(matches, []testing.InternalTest{{Name: "Tests", F: all}}, nil, nil)
}

// Plain makes a test of a function that panics to fail.
func Plain(test func()) func(*testing.T) {
	return func(*testing.T) { test() }
}

// Fail fails the test t, which goes on. The judge is told the line of the first failure.
func Fail(t any, line string) {
	firstFailure.CompareAndSwap(nil, &line)
	if t, isTest := t.(testing.TB); isTest {
		t.Fail()
	}
}

// Tell reports to the judge.
func Tell(line string) {
	stdout.WriteString("\n\x1e" + strings.ReplaceAll(line, "\n", " ") + "\n")
}

func explain(t *testing.T) {
	if problem := recover(); problem != nil {
		if _, file, _, _ := runtime.Caller(2); strings.HasSuffix(file, "tests.go") {
			Fail(t, fmt.Sprint("failed ", problem))
		}
		Fail(t, fmt.Sprint("raised panic: ", problem))
	}
}
