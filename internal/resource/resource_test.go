package resource

import (
	"maps"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-scheduler/sluice/api"
)

var names = []string{CPUs, Mem, "disk", "gpus", "g"}

func drawVector(t *rapid.T) (Vector, map[string]int64) {
	amounts := rapid.MapOf(rapid.SampledFrom(names), rapid.Int64Range(0, 300)).Draw(t, "amounts")
	var v Vector
	for name, amount := range amounts {
		v = v.Add(Of(name, amount))
	}
	return v, amounts
}

func TestArithmeticAgreesWithMaps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v, a := drawVector(t)
		o, b := drawVector(t)
		fits := true
		for _, name := range names {
			x, y := a[name], b[name]
			fits = fits && x <= y
			got := [...]int64{v.Add(o).Get(name), v.Sub(o).Get(name), v.Beyond(o).Get(name), v.Min(o).Get(name), v.Max(o).Get(name), v.Times(3).Get(name)}
			if want := [...]int64{x + y, x - y, max(x-y, 0), min(x, y), max(x, y), 3 * x}; got != want {
				t.Fatalf("%s: got %v, want %v", name, got, want)
			}
		}
		maps.DeleteFunc(a, func(_ string, amount int64) bool { return amount == 0 })
		if v.Fits(o) != fits || v.Add(o).Sub(o) != v || FromProto(v.Proto()) != v || !maps.Equal(maps.Collect(v.All), a) {
			t.Fatalf("%v and %v", v, o)
		}
	})
}

func TestParse(t *testing.T) {
	for _, c := range []struct {
		parse func(string) (int64, error)
		good  map[string]int64
		bad   []string
	}{
		{ParseCPU, map[string]int64{"2": 2000, "0.25": 250, ".5": 500, "250m": 250, " 1.001 ": 1001, "0": 0, "010": 10000},
			[]string{"", "-1", "0.0001", "1,5", "1e3", "NaN", "2 cores", "99999999999"}},
		{ParseMem, map[string]int64{"256M": 256, "1.5G": 1536, "2GiB": 2048, "2 gb": 2048, "512": 512, "0.1g": 103, "1Ti": 1 << 20},
			[]string{"", "-1", "G", "12K", "1,5G", "1G2", "9999999T"}},
	} {
		for text, want := range c.good {
			if got, err := c.parse(text); got != want || err != nil {
				t.Errorf("%q: got %d, %v; want %d", text, got, err, want)
			}
		}
		for _, text := range c.bad {
			if got, err := c.parse(text); err == nil || !strings.Contains(err.Error(), text) {
				t.Errorf("%q: got %d, %v; want an error that quotes it", text, got, err)
			}
		}
	}
}

func TestString(t *testing.T) {
	for want, v := range map[string]Vector{
		"0.5 CPU, 128 MiB":       {MilliCPU: 500, MemMiB: 128},
		"0 CPU, 1500 MiB":        {MemMiB: 1500},
		"2 CPU, 1.5 GiB, 2 gpus": Vector{MilliCPU: 2000, MemMiB: 1536}.Add(Of("gpus", 2)),
	} {
		if v.String() != want {
			t.Errorf("got %q, want %q", v, want)
		}
	}
}

func TestCheckRefusesWhatArithmeticCannotHold(t *testing.T) {
	for _, r := range []*api.Resources{
		{MilliCpu: -1}, {MemMib: MaxAmount + 1}, {Counts: map[string]int64{"gpus": -1}},
		{Counts: map[string]int64{"cpus": 1}}, {Counts: map[string]int64{"a\x00b": 1}}, {Counts: map[string]int64{"": 1}},
	} {
		if Check(r) == nil {
			t.Errorf("%v passed", r)
		}
	}
}
