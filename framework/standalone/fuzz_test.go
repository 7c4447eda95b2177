package standalone

import "testing"

func FuzzFlags(f *testing.F) {
	for _, seed := range []string{"cpus:4;mem(batch):1024", "ports:[1-2, 5-9];zone:{a,b}", "rack:r1", "a:[", "a:[2-1]", "cpus():1", "cpus:NaN"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		attributes, attributesErr := parseAttributes(text)
		for _, a := range attributes {
			if _, err := a.Marshal(); err != nil || a.Name == "" {
				t.Errorf("%q has the attribute %v: %v", text, a, err)
			}
			for _, r := range a.GetRanges().GetRange() {
				if r.Begin > r.End {
					t.Errorf("%q has the range %v", text, r)
				}
			}
		}
		if resources, err := parseResources(text); err == nil && (attributesErr != nil || len(resources) != len(attributes)) {
			t.Errorf("%q is the resources %v, but the attributes %v, %v", text, resources, attributes, attributesErr)
		}
	})
}
