package client_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sluice-scheduler/sluice/client"
)

func FuzzReadConfig(f *testing.F) {
	for _, seed := range []string{"sluice_id_SECRET\r\n", "\ufeff" + `{"version":1,"address":" a:1 ","ca":"x","token":"t"}`, `x{}`, `{"version":2}`, "\xff\xfe"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		config, err := client.ReadConfig(strings.NewReader(text))
		if err != nil {
			return
		}
		again, err := client.ReadConfig(strings.NewReader(string(must(json.Marshal(config)))))
		if err != nil || again != config || config.Token == "" || strings.ContainsAny(config.Token, " \r\n") {
			t.Errorf("%q has the token %q, and reads back as %v, %v", text, config.Token, again, err)
		}
		if c, err := client.New(config); err == nil {
			c.Close()
		}
	})
}
