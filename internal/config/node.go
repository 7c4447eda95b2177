package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/sluice-scheduler/sluice/internal/spelling"
)

// maxProblems is how many faults of one mapping are reported together.
const maxProblems = 10

type kind int

const (
	null kind = iota
	scalar
	list
	mapping
)

// node is one value of a file, and where it stands.
type node struct {
	kind     kind
	text     string
	children []*node
	// key is its own, as it was typed. name is the whole path to it.
	key, name string
	file      string
	line      int
}

// fields says how to read each key that a mapping may have.
type fields map[string]func(*node) error

func (n *node) place() string { return fmt.Sprintf("%s:%d", n.file, n.line) }

func (n *node) errorf(format string, args ...any) error {
	if n.name == "" {
		return fmt.Errorf("%s: %w", n.place(), fmt.Errorf(format, args...))
	}
	return fmt.Errorf("%s: %s: %w", n.place(), n.name, fmt.Errorf(format, args...))
}

// items lets a single value stand for a list of one.
func (n *node) items() []*node {
	if n.kind == list || n.kind == null {
		return n.children
	}
	return []*node{n}
}

// set hands a scalar's text to a parser.
func (n *node) set(parse func(string) error) error {
	if n.kind != scalar {
		return n.errorf("it must be a single value; put quotes round text that has a colon or brackets")
	}
	if err := parse(n.text); err != nil {
		return n.errorf("%.80q: %w", n.text, err)
	}
	return nil
}

// each reads every entry of a mapping, and reports the faults of several.
func (n *node) each(read func(*node) error) error {
	if n.kind != mapping && n.kind != null {
		return n.errorf("it must be a mapping: lines of `key: value`, with a space after the colon")
	}
	var problems []error
	for _, child := range n.children {
		if err := read(child); err != nil {
			if problems = append(problems, err); len(problems) == maxProblems {
				break
			}
		}
	}
	return errors.Join(problems...)
}

// read reads a mapping whose keys are known. A key without a value counts as left out.
func (n *node) read(known fields) error {
	lines := map[string]int{}
	return n.each(func(child *node) error {
		key := fold(child.key)
		if known[key] == nil && known[key+"s"] != nil {
			key += "s"
		}
		switch line, twice := lines[key]; {
		case strings.HasPrefix(key, "x_"): // A place for anchors, as in Compose files.
			return nil
		case known[key] == nil:
			return child.errorf("there is no such key%s", suggestOrList(key, slices.Sorted(maps.Keys(known))))
		case twice:
			return child.errorf("it was already given on line %d", line)
		}
		if lines[key] = child.line; child.kind == null {
			return nil
		}
		return known[key](child)
	})
}

// value returns the reader of a scalar.
func value(parse func(string) error) func(*node) error {
	return func(n *node) error { return n.set(parse) }
}

func text(to *string) func(*node) error {
	return value(func(text string) error {
		*to = strings.TrimSpace(text)
		return nil
	})
}

// fold makes idle_timeout of idle-timeout, IDLE_TIMEOUT and idleTimeout.
func fold(key string) string {
	var folded strings.Builder
	var last rune
	for _, r := range strings.TrimSpace(key) {
		if unicode.IsUpper(r) && unicode.IsLower(last) {
			folded.WriteByte('_')
		}
		if last = r; r == '-' || r == ' ' {
			r = '_'
		}
		folded.WriteRune(unicode.ToLower(r))
	}
	return folded.String()
}

func suggestOrList(typed string, known []string) string {
	if near := spelling.Suggest(typed, known); near != "" || len(known) > 12 || len(known) == 0 {
		return near
	}
	return "; the choices are " + strings.Join(known, ", ")
}

// texts returns a list of scalars.
func (n *node) texts() (texts []string, err error) {
	for _, item := range n.items() {
		if err := item.set(func(string) error { return nil }); err != nil {
			return nil, err
		}
		texts = append(texts, item.text)
	}
	return texts, nil
}
