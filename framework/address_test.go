package framework

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mesos/mesos-go/api/v1/lib/master"
)

func TestMastersReadAsWrittenAndNeverShowASecret(t *testing.T) {
	for _, c := range []struct {
		config Config
		want   string
	}{
		{Config{Masters: " a, HTTP://b:1/ ,[::1]"}, "[a:5050 b:1 [::1]:5050] secure=false"},
		{Config{Masters: "a,https://b"}, "[a:5050 b:5050] secure=true"},
		{Config{Masters: "zk://me:hush@a,b:1/mesos", TLS: true}, "[a:2181 b:1] secure=true"},
		{Config{Masters: "zk://me:hush@a"}, "lacks the path"},
		{Config{Masters: "zk:/me:hush@a/mesos"}, "takes no credentials"},
		{Config{Masters: "https://me:hush@a"}, "takes no credentials"},
		{Config{Masters: "http://a,https://b"}, "mix"},
		{Config{Masters: "http://a", TLS: true}, "starts with http://"},
		{Config{Masters: "a", CAFile: "address_test.go"}, "no certificate"},
		{Config{Masters: "ftp://a"}, "not a Mesos master's address"},
		{Config{Masters: "a,"}, "not a Mesos master's address"},
	} {
		addresses, _ := ParseMasters(c.config.Masters)
		client, err := newMasterClient(c.config)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%v secure=%v, at %s", addresses, client.secure, client.leader())
		}
		if !strings.Contains(got, c.want) || strings.Contains(got, "hush") {
			t.Errorf("%q: got %s; want %s", c.config.Masters, got, c.want)
		}
	}
}

func TestAMasterWithMesosDefaultCiphersCanBeCalled(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.TLS = &tls.Config{MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{tls.TLS_RSA_WITH_AES_128_CBC_SHA}}
	server.StartTLS()
	defer server.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	check(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	s, err := New(Config{Masters: server.URL, CAFile: ca}, recorder(nil))
	check(t, err)
	_, err = s.query(t.Context(), master.Call_GET_AGENTS)
	check(t, err)
}

func FuzzMastersThatParseCanBeCalled(f *testing.F) {
	f.Add("https://a:1/, [::1]")
	f.Add("zk://me:hush@a,b:1/mesos")
	f.Fuzz(func(t *testing.T, text string) {
		addresses, err := ParseMasters(text)
		if err != nil {
			return
		}
		if len(addresses) == 0 {
			t.Errorf("%q names no master", text)
		}
		if _, err := newMasterClient(Config{Masters: text}); err != nil {
			t.Errorf("%q: %v", text, err)
		}
	})
}
