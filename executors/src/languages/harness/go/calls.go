// Package calls gives a function each list of arguments on stdin, and reports what it returns.
package calls

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"os"
	"reflect"
	"strconv"
	"strings"
)

type notPlain string

// Run ends the process.
func Run(function any) {
	var cases [][]any
	decoder := json.NewDecoder(os.Stdin)
	decoder.UseNumber()
	if err := decoder.Decode(&cases); err != nil {
		panic(err)
	}
	for _, arguments := range cases {
		line := strings.ReplaceAll(call(reflect.ValueOf(function), arguments), "\n", " ")
		stdout.WriteString("\n\x1e" + line + "\n")
	}
	os.Exit(0)
}

// The completion may point os.Stdout elsewhere.
var stdout = os.Stdout

func call(function reflect.Value, arguments []any) (line string) {
	defer func() {
		switch problem := recover().(type) {
		case nil:
		case notPlain:
			line = "object " + string(problem)
		default:
			line = fmt.Sprint("raised panic: ", problem)
		}
	}()
	kind := function.Type()
	given := make([]reflect.Value, len(arguments))
	for i, argument := range arguments {
		if last := kind.NumIn() - 1; kind.IsVariadic() && i >= last {
			given[i] = decode(argument, kind.In(last).Elem())
		} else {
			given[i] = decode(argument, kind.In(i))
		}
	}
	results := function.Call(given)
	if last := len(results) - 1; last >= 0 && kind.Out(last) == reflect.TypeFor[error]() {
		if !results[last].IsNil() {
			return fmt.Sprint("raised error: ", results[last])
		}
		results = results[:last]
	}
	switch len(results) {
	case 0:
		return "value null"
	case 1:
		return "value " + encode(results[0], 0)
	}
	return "value " + list(len(results), func(i int) string { return encode(results[i], 0) })
}

func decode(data any, kind reflect.Type) reflect.Value {
	value := reflect.New(kind)
	text, isText := data.(string)
	items, isList := data.([]any)
	switch letters := []rune(text); {
	case kind.Kind() == reflect.Interface && data != nil:
		value.Elem().Set(reflect.ValueOf(untyped(data)))
	case isText && len(letters) == 1 && (kind.Kind() == reflect.Int32 || kind.Kind() == reflect.Uint8):
		return reflect.ValueOf(letters[0]).Convert(kind)
	case isText && kind.Kind() == reflect.Slice:
		return reflect.ValueOf(text).Convert(kind)
	case isList && kind.Kind() == reflect.Slice:
		value.Elem().Set(reflect.MakeSlice(kind, len(items), len(items)))
		for i, item := range items {
			value.Elem().Index(i).Set(decode(item, kind.Elem()))
		}
	default:
		written, _ := json.Marshal(data)
		if err := json.Unmarshal(written, value.Interface()); err != nil {
			panic(err)
		}
	}
	return value.Elem()
}

// Where no type is asked for, whole numbers are ints.
func untyped(data any) any {
	switch data := data.(type) {
	case json.Number:
		if whole, err := strconv.Atoi(string(data)); err == nil {
			return whole
		}
		if whole, ok := new(big.Int).SetString(string(data), 10); ok {
			return whole
		}
		fraction, _ := data.Float64()
		return fraction
	case []any:
		for i := range data {
			data[i] = untyped(data[i])
		}
	case map[string]any:
		for key := range data {
			data[key] = untyped(data[key])
		}
	}
	return data
}

func encode(value reflect.Value, depth int) string {
	if depth > 200 {
		panic(notPlain("a value nested too deeply"))
	}
	switch kind := value.Kind(); {
	case value.Type() == reflect.TypeFor[big.Int]():
		number := value.Interface().(big.Int)
		return number.String()
	case kind == reflect.Interface || kind == reflect.Pointer:
		if value.IsNil() {
			return "null"
		}
		return encode(value.Elem(), depth+1)
	case kind == reflect.Bool:
		return strconv.FormatBool(value.Bool())
	case value.CanInt():
		return strconv.FormatInt(value.Int(), 10)
	case value.CanUint():
		return strconv.FormatUint(value.Uint(), 10)
	case value.CanFloat() && math.IsInf(value.Float(), 0):
		return strings.TrimPrefix(fmt.Sprint(value.Float(), "inity"), "+")
	case value.CanFloat():
		return strconv.FormatFloat(value.Float(), 'e', -1, value.Type().Bits())
	case kind == reflect.String:
		return quote(value.String())
	case kind == reflect.Slice || kind == reflect.Array:
		return list(value.Len(), func(i int) string { return encode(value.Index(i), depth+1) })
	case kind == reflect.Map:
		var entries []string
		for each := value.MapRange(); each.Next(); {
			key := encode(each.Key(), depth+1)
			if !strings.HasPrefix(key, `"`) {
				key = quote(key)
			}
			entries = append(entries, key+": "+encode(each.Value(), depth+1))
		}
		return "{" + strings.Join(entries, ", ") + "}"
	case kind == reflect.Struct:
		if written, err := json.Marshal(value.Interface()); err == nil {
			return string(written)
		}
	}
	panic(notPlain("an object of type " + value.Type().String()))
}

func list(length int, item func(int) string) string {
	items := make([]string, length)
	for i := range items {
		items[i] = item(i)
	}
	return "[" + strings.Join(items, ", ") + "]"
}

func quote(text string) string {
	written, _ := json.Marshal(text)
	return string(written)
}
