package main

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/sluice-scheduler/sluice/client"
)

func addPlacementFlags(flags *pflag.FlagSet, placement *client.Placement) {
	flags.Var(selectorsValue{&placement.Must}, "on", "only on nodes with this attribute; a bare V is a host (repeatable)")
	flags.Var(selectorsValue{&placement.Prefer}, "prefer", "try such nodes first (repeatable, best first)")
	flags.Var(selectorsValue{&placement.Avoid}, "avoid", "never on such nodes (repeatable)")
	flags.Var(parsedValue[time.Duration]{&placement.Wait, "duration", parsePreferWait, time.Duration.String},
		"prefer-wait", "how long to hold out for --prefer or --spread; may be 0 (default 2s)")
	flags.BoolVar(&placement.Spread, "spread", false, "use one node after another, and not the fullest first")
}

func parsePreferWait(text string) (time.Duration, error) {
	if span, err := time.ParseDuration(strings.TrimSpace(text)); err == nil && span == 0 {
		return client.NoWait, nil
	}
	span, err := parseSpan(text)
	if err != nil {
		return 0, errors.New("it must be 0, or a time with a unit, like 500ms, 30s or 10m")
	}
	return span, nil
}

// selectorsValue collects KEY=V[,V...], and takes bare values for hosts.
type selectorsValue struct{ selectors *[]client.Selector }

func (selectorsValue) Type() string   { return "KEY=V[,V...]" }
func (selectorsValue) String() string { return "" }

func (v selectorsValue) Set(text string) error {
	key, values, keyed := strings.Cut(text, "=")
	if !keyed {
		key, values = "host", text
	}
	selector := client.Selector{Key: strings.TrimSpace(key)}
	for value := range strings.SplitSeq(values, ",") {
		selector.Values = append(selector.Values, strings.TrimSpace(value))
	}
	switch {
	case selector.Key == "" || slices.Contains(selector.Values, ""):
		return errors.New("write it like rack=r1, rack=r1,r2 or a bare host name")
	case strings.Contains(key, ",") || strings.Contains(values, "="):
		return errors.New("it takes one key: repeat the flag for another")
	}
	*v.selectors = append(*v.selectors, selector)
	return nil
}
