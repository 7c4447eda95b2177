package flagvalue

import (
	"testing"
	"time"
)

func TestParseSpan(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30s": 30 * time.Second, " 1h30m ": 90 * time.Minute, "90d": 90 * 24 * time.Hour, "0.5d": 12 * time.Hour,
		"": 0, "30": 0, "0s": 0, "-1s": 0, "d": 0, "-1d": 0, "-400000d": 0, "1h2d": 0, "200000d": 0, "soon": 0,
	} {
		if got, err := ParseSpan(text); got != want || (err == nil) != (want > 0) {
			t.Errorf("%q read as %v, %v; want %v", text, got, err, want)
		}
	}
}
