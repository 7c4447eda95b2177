// Package dashboard serves the manager's web pages. They hold no data and need no token: their script calls the API with one.
package dashboard

import (
	"embed"
	"net/http"
	"net/url"
	"strings"
)

const path = "/ui/"

// policy lets nothing in from elsewhere, and lets no string become markup or script.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

//go:embed ui
var files embed.FS

// Mount adds the pages to routes, and leads there from the root.
func Mount(routes *http.ServeMux) {
	pages := http.FileServerFS(files)
	routes.Handle("GET /{$}", http.RedirectHandler(path, http.StatusFound))
	routes.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cache-Control", "no-cache")
		pages.ServeHTTP(w, r)
	})
}

// Link returns an address that signs in. The token is in the fragment, which a browser sends to no server.
func Link(manager, token string) string {
	return strings.TrimRight(manager, "/") + path + "#token=" + url.QueryEscape(token)
}
