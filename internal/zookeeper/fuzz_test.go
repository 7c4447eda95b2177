package zookeeper

import "testing"

func FuzzAddress(f *testing.F) {
	for _, seed := range []string{"zk://a:2181,b/mesos", " ZK://u:p@[::1]:1/a/b/ ", "zk://", "zk://a/../b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		address, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(address.String()); err != nil || again.String() != address.String() || again.HasCredentials() {
			t.Errorf("%q is %q, which reads back as %q, %v", text, address, again, err)
		}
	})
}
