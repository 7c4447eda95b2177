package integration

import (
	"io"
	"net/http"
	"strings"

	"github.com/sluice-scheduler/sluice/api"
)

// fetchThrough returns an answer's status and body. The token and the body may be empty.
func (c *cluster) fetchThrough(through *http.Client, method, url, token, body string) (int, string) {
	c.t.Helper()
	request := must(http.NewRequestWithContext(c.ctx, method, url, strings.NewReader(body)))(c.t)
	if method == http.MethodPost {
		request.Header.Set("Content-Type", "application/json")
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := through.Do(request)
	check(c.t, err)
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body))(c.t))
}

func (c *cluster) fetch(method, url, token, body string) (int, string) {
	c.t.Helper()
	return c.fetchThrough(http.DefaultClient, method, url, token, body)
}

// get reads one of the manager's pages.
func (c *cluster) get(path, token string) (int, string) {
	c.t.Helper()
	return c.fetch(http.MethodGet, c.login.Addr+path, token, "")
}

// curl makes a unary call as a shell script would.
func (c *cluster) curl(token, method, body string) (int, string) {
	c.t.Helper()
	return c.fetch(http.MethodPost, c.login.Addr+"/"+api.ManagerName+"/"+method, token, body)
}
