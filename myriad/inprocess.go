package myriad

import (
	"context"
	"net/http"
	"net/http/httptest"
)

type senderKey struct{}

// onBehalfOf makes calls under the request's context carry its token and its address.
func onBehalfOf(r *http.Request) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), senderKey{}, r))
}

// inProcess is an HTTP client that hands each request straight to a handler.
type inProcess struct{ handler http.Handler }

func (p inProcess) Do(request *http.Request) (*http.Response, error) {
	sender := request.Context().Value(senderKey{}).(*http.Request)
	request.Header["Authorization"] = sender.Header["Authorization"]
	request.RemoteAddr, request.TLS = sender.RemoteAddr, sender.TLS
	if request.Body == nil {
		request.Body = http.NoBody
	}
	answer := httptest.NewRecorder()
	p.handler.ServeHTTP(answer, request)
	return answer.Result(), nil
}
