package standalone

import (
	"crypto/rand"
	"crypto/subtle"
	"net/http"
)

// Credential returns the principal and secret that the master accepts by HTTP Basic authentication.
func (c *Cluster) Credential() (principal, secret string) {
	return defaultPrincipal, c.AddCredential(defaultPrincipal)
}

// AddCredential returns a principal's secret, generating it on first use.
func (c *Cluster) AddCredential(principal string) (secret string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.secrets[principal] == "" {
		c.secrets[principal] = rand.Text()
	}
	return c.secrets[principal]
}

// Authenticate turns the masters' and agents' demand for credentials off, or on again. While it is off, a framework
// may claim any principal or none.
func (c *Cluster) Authenticate(on bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.anonymous = !on
}

// authenticated answers 401 before next sees anything of a request without a valid credential.
// While authentication is off, the principal is "".
func (c *Cluster) authenticated(next func(w http.ResponseWriter, r *http.Request, principal string) *refusal) handler {
	return func(w http.ResponseWriter, r *http.Request) *refusal {
		principal, given, _ := r.BasicAuth()
		c.mu.Lock()
		secret, known := c.secrets[principal]
		anonymous := c.anonymous
		c.mu.Unlock()
		if anonymous {
			return next(w, r, "")
		}
		if !known || !sameSecret(given, secret) {
			w.Header().Set("WWW-Authenticate", `Basic realm="mesos"`)
			return refuse(http.StatusUnauthorized, "A valid principal and secret are required")
		}
		return next(w, r, principal)
	}
}

// bearer returns the container whose token the request carries, or nil.
func (a *agent) bearer(r *http.Request) *container {
	for _, ct := range a.containers {
		if sameSecret(r.Header.Get("Authorization"), "Bearer "+ct.token) {
			return ct
		}
	}
	return nil
}

func sameSecret(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
