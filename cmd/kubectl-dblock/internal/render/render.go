// Package render turns answers into text, JSON or YAML. It escapes users' text for
// the terminal, and makes no call to the cluster.
package render

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"
)

// Format is the value of -o. The zero value is text for people.
type Format string

func (f *Format) String() string { return string(*f) }
func (*Format) Type() string     { return "json|yaml" }

func (f *Format) Set(value string) error {
	if value != "json" && value != "yaml" {
		return errors.New("the formats are json and yaml")
	}
	*f = Format(value)
	return nil
}

// Report is what a command has to say. Its fields are its JSON and YAML.
type Report interface{ Text() string }

// Print writes a report in this format.
func (f Format) Print(out io.Writer, r Report) (err error) {
	var encoded []byte
	switch f {
	case "json":
		encoded, err = json.MarshalIndent(r, "", "  ")
		encoded = append(encoded, '\n')
	case "yaml":
		encoded, err = yaml.Marshal(r)
	default:
		encoded = []byte(r.Text())
	}
	if err == nil {
		_, err = out.Write(encoded)
	}
	return err
}

// Plain spells out characters that would move the cursor or break a table.
func Plain(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// Sayf writes one line, whatever other people's text is in it.
func Sayf(out io.Writer, format string, args ...any) {
	fmt.Fprintln(out, Plain(fmt.Sprintf(format, args...)))
}

// Age returns the time since a moment, as kubectl get shows it.
func Age(since time.Time) string { return duration.HumanDuration(max(0, time.Since(since))) }

// WidthOf returns how many columns wide the output may be, or zero if nothing says.
func WidthOf(out io.Writer) int {
	if file, ok := out.(*os.File); ok {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			return width
		}
	}
	width, _ := strconv.Atoi(os.Getenv("COLUMNS"))
	return min(max(width, 0), 1000)
}
