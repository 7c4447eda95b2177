package resource

import "testing"

func FuzzSizes(f *testing.F) {
	for _, seed := range []string{"2", "0.25", "250m", " 1.5 GiB ", ".5", "1.", "010", "65536t", "68719476736", "1e3", "-1", "0.0001"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, kind := range []struct {
			parse  func(string) (int64, error)
			format func(int64) string
		}{{ParseCPU, FormatCPU}, {ParseMem, FormatMem}} {
			amount, err := kind.parse(text)
			if err != nil {
				continue
			}
			if again, err := kind.parse(kind.format(amount)); amount < 0 || amount > MaxAmount || again != amount || err != nil {
				t.Errorf("%q is %d, which is written %q and read back as %d, %v", text, amount, kind.format(amount), again, err)
			}
		}
	})
}
