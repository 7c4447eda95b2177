package config

import (
	"math"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/internal/flagvalue"
	"github.com/sluice-scheduler/sluice/internal/pattern"
	"github.com/sluice-scheduler/sluice/internal/resource"
	"github.com/sluice-scheduler/sluice/rm"
	"github.com/sluice-scheduler/sluice/rm/fair"
)

const (
	nameRule = "a name has up to 64 letters, digits and _.- and starts with a letter or a digit"
	// floorProfile is what the manager calls the nodes of the floor.
	floorProfile = "floor"
)

var (
	goodName     = pattern.Lazy(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)
	goodVariable = pattern.Lazy(`^[^=\x00\s]+$`)
)

// sections are the parts of the file that have no flag.
func (s *Settings) sections() fields {
	scaling := &s.config.Manager.Scaling
	return fields{
		"profiles": section(s, "profiles", &scaling.Profiles, readProfile),
		"services": section(s, "services", &scaling.Services, readService),
		"nodes": section(s, "nodes", &scaling.Startup, func(n *node) (count uint32, err error) {
			err = n.set(flagvalue.Between(&count, 0, maxInstances).Set)
			return count, err
		}),
	}
}

// section returns the reader of a mapping whose keys the operator chooses.
func section[T any](s *Settings, title string, to *map[string]T, read func(*node) (T, error)) func(*node) error {
	return func(n *node) error {
		*to = map[string]T{}
		return n.each(func(entry *node) (err error) {
			if !goodName().MatchString(entry.key) {
				return entry.errorf(nameRule)
			}
			s.origins[title+"."+entry.key] = entry.place() + ": " + entry.name
			(*to)[entry.key], err = read(entry)
			return err
		})
	}
}

// read takes a mapping, or the text that the flag would have.
func (v sizeValue) read(n *node) error {
	if n.kind == scalar {
		return n.set(v.Set)
	}
	*v.size = resource.Vector{}
	seen := map[string]bool{}
	return n.each(func(entry *node) error {
		return entry.set(func(text string) error { return v.add(entry.key, text, seen) })
	})
}

func readProfile(n *node) (size resource.Vector, err error) {
	if n.key == floorProfile {
		return size, n.errorf("this name is taken by the nodes that floor_nodes keeps")
	}
	err = sizeValue{size: &size}.read(n)
	return size, err
}

func readService(n *node) (rm.Service, error) {
	service := rm.Service{Command: &api.Command{}}
	size := resource.Vector{MilliCPU: 1000, MemMiB: 1024} // As for `sluice run`.
	var ports int64
	err := n.read(fields{
		"command":       func(n *node) error { return readCommand(n, service.Command) },
		"environment":   func(n *node) error { return readEnvironment(n, service.Command) },
		"user":          text(&service.User),
		"size":          sizeValue{size: &size}.read,
		"ports":         value(flagvalue.Between(&ports, 0, math.MaxUint16).Set),
		"instances":     value(flagvalue.Between(&service.Startup, 0, maxInstances).Set),
		"max_instances": value(flagvalue.Between(&service.MaxInstances, 1, maxInstances).Set),
		"cwd": value(func(dir string) error {
			service.Command.Dir = []byte(dir)
			return nil
		}),
		"queue": value(func(queue string) error {
			_, err := fair.QueuePath(queue)
			service.Queue = queue
			return err
		}),
		"placement": func(n *node) (err error) {
			service.Placement, err = readPlacement(n)
			return err
		},
	})
	if err != nil {
		return service, err
	}
	service.Size = size.Add(resource.Of(resource.Ports, ports))
	switch err := service.Check(); {
	case err != nil:
		return service, n.errorf("%w", err)
	case service.User == "":
		return service, n.errorf("it needs a user: the Unix account that it runs as")
	case service.MaxInstances > 0 && service.Startup > service.MaxInstances:
		return service, n.errorf("its %d instances are more than its max_instances of %d", service.Startup, service.MaxInstances)
	}
	return service, nil
}

func readCommand(n *node, command *api.Command) error {
	argv, err := n.texts()
	if n.kind == scalar {
		if argv = []string{"/bin/sh", "-c", n.text}; strings.TrimSpace(n.text) == "" {
			return n.errorf("it is empty")
		}
	}
	for _, arg := range argv {
		if strings.Contains(arg, "\x00") {
			return n.errorf("an argument cannot hold a NUL")
		}
		command.Argv = append(command.Argv, []byte(arg))
	}
	return err
}

func readEnvironment(n *node, command *api.Command) error {
	return n.each(func(entry *node) error {
		// The value may be a secret, so no message quotes it.
		switch {
		case !goodVariable().MatchString(entry.key):
			return entry.errorf("a variable's name cannot be empty, or hold = or a space")
		case entry.kind == list || entry.kind == mapping || strings.Contains(entry.text, "\x00"):
			return entry.errorf("it must be text; put quotes round it")
		}
		command.Env = append(command.Env, []byte(entry.key+"="+entry.text))
		return nil
	})
}

func readPlacement(n *node) (*api.Placement, error) {
	placement := &api.Placement{}
	return placement, n.read(fields{
		"on": selectors(&placement.Must), "prefer": selectors(&placement.Prefer), "avoid": selectors(&placement.Avoid),
		"spread": value(truth(&placement.Spread)),
		"prefer_wait": value(func(text string) error {
			wait, err := flagvalue.ParseWait(text)
			placement.Wait = durationpb.New(max(wait, 0))
			return err
		}),
	})
}

func selectors(to *[]*api.Selector) func(*node) error {
	return func(n *node) error {
		for _, item := range n.items() {
			if item.kind == mapping {
				return item.errorf("write it like rack=r1, or as a list of such")
			}
			err := item.set(func(text string) error {
				selector, err := flagvalue.ParseSelector(text)
				*to = append(*to, &api.Selector{Key: selector.Key, Values: selector.Values})
				return err
			})
			if err != nil {
				return err
			}
		}
		return nil
	}
}
