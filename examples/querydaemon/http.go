//go:build linux

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/client/lend"
)

type engine struct {
	lender *lend.Lender
	node   string
	queues []string
}

func (e *engine) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /query", e.serveQuery)
	mux.HandleFunc("GET /stats", func(w http.ResponseWriter, _ *http.Request) { reply(w, e.lender.Stats()) })
	return mux
}

func (e *engine) serveQuery(w http.ResponseWriter, r *http.Request) {
	q, err := e.parse(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	answer, err := q.run(r.Context(), e.lender, e.node)
	if refusal, ok := errors.AsType[*client.AskError](err); ok && refusal.Refused {
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	} else {
		reply(w, answer)
	}
}

func (e *engine) parse(r *http.Request) (query, error) {
	var problems []error
	number := func(name, otherwise string, most uint64) uint64 {
		text := cmp.Or(r.FormValue(name), otherwise)
		n, err := strconv.ParseUint(text, 10, 64)
		if err != nil || n < 1 || n > most {
			problems = append(problems, fmt.Errorf("%s is a number from 1 to %d, not %.40q", name, most, text))
		}
		return n
	}
	q := query{
		queue: r.FormValue("queue"), threads: int64(number("threads", "1", 256)),
		rows: number("rows", "100000", 1<<50), keys: number("keys", "1000000", 1<<40),
	}
	if !slices.Contains(e.queues, q.queue) {
		problems = append(problems, fmt.Errorf("queue is one of %q, not %.40q", e.queues, q.queue))
	}
	return q, errors.Join(problems...)
}

func reply(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // The caller may have gone.
}
