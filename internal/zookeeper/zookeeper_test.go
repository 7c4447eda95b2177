package zookeeper_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/internal/zookeeper"
	"github.com/sluice-scheduler/sluice/internal/zookeeper/zktest"
)

func TestAddressesReadAsWrittenAndNeverShowTheSecret(t *testing.T) {
	for text, want := range map[string]string{
		"zk://a:1,b:2/x/y":           "zk://a:1,b:2/x/y",
		" ZK://a, [::1]//x/ \r\n":    "zk://a:2181,[::1]:2181/x",
		"zk://a:1":                   "zk://a:1/",
		"zk://me:hush/@:,@a:1/mesos": "zk://a:1/mesos",
		"zk://hush@a:1/x":            "user:secret@",
		"zk://me:hush,a:1/x":         "server 1 of",
		"zk://me:hush@a:1,/x":        "server 2 of",
		"zk://me:hush@a:1/x/../y":    "not a path",
		"me:hush@a:1/x":              "reads like",
	} {
		address, err := zookeeper.Parse(text)
		got := fmt.Sprintf("%v %+v %#v %v", address, address, address, err)
		if !strings.Contains(got, want) || strings.Contains(got, "hush") || (err == nil) != zookeeper.IsAddress(want) {
			t.Errorf("%q: got %s; want %s", text, got, want)
		}
	}
}

func FuzzAnAddressReadsBackAsItPrints(f *testing.F) {
	f.Add("zk://me:hush@a:1,[::1]/x/y")
	f.Fuzz(func(t *testing.T, text string) {
		if address, err := zookeeper.Parse(text); err == nil {
			if again, err := zookeeper.Parse(address.String()); err != nil || again.String() != address.String() || again.HasCredentials() {
				t.Errorf("%v reads back as %v, %v", address, again, err)
			}
		}
	})
}

func TestASessionHasTheServersTimeoutAndOutlivesARestart(t *testing.T) {
	server := zktest.Start(t)
	address, _ := zookeeper.Parse("zk://me:hush@" + server.Addr + "/x")
	conn, err := zookeeper.Connect(t.Context(), address, time.Hour, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if conn.Timeout() != 2*time.Minute {
		t.Errorf("the timeout is %v", conn.Timeout())
	}
	session := conn.SessionID()
	if _, err := conn.Create("/x", nil, 0, conn.ACL(0)); err != nil {
		t.Fatal(err)
	}
	if err := server.Restart(); err != nil {
		t.Fatal(err)
	}
	err = zookeeper.Retry(t.Context(), func() error { _, _, err := conn.Get("/x"); return err })
	if err != nil || conn.SessionID() != session {
		t.Errorf("got %v in session %d, which was %d", err, conn.SessionID(), session)
	}
}
