package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/sluice-scheduler/sluice/rm/dashboard"
)

// browser is a tab of Chromium that can reach only loopback. An exception or a breach of the page's policy fails the test.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func startBrowser(t *testing.T) browser { return startBrowserWith(t, t.Errorf) }

// startLenientBrowser is for pages that are meant to be refused.
func startLenientBrowser(t *testing.T) browser { return startBrowserWith(t, t.Logf) }

// startBrowserTrusting adds a CA to those of the browser's user, as the manual tells operators to.
func startBrowserTrusting(t *testing.T, ca string) browser {
	needPrograms(t, "certutil")
	home := t.TempDir()
	database, file := filepath.Join(home, ".pki", "nssdb"), filepath.Join(home, "ca.pem")
	check(t, os.MkdirAll(database, 0o700))
	check(t, os.WriteFile(file, []byte(ca), 0o600))
	outputOf(t, exec.Command("certutil", "-d", "sql:"+database, "-A", "-t", "C,,", "-n", "sluice", "-i", file))
	return startBrowserWith(t, t.Errorf, chromedp.Env("HOME="+home))
}

func startBrowserWith(t *testing.T, complain func(format string, args ...any), options ...chromedp.ExecAllocatorOption) browser {
	program, err := exec.LookPath("chromium")
	need(t, err == nil, "chromium")
	ctx, cancel := context.WithTimeout(context.Background(), 5*patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(slices.Concat(chromedp.DefaultExecAllocatorOptions[:], options),
		chromedp.ExecPath(program), chromedp.NoSandbox, chromedp.WindowSize(1280, 900), chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx, chromedp.WithListener(func(event any) {
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			complain("the page threw: %v", e.ExceptionDetails)
		case *log.EventEntryAdded:
			if e.Entry.Source == log.EntrySourceSecurity {
				complain("the page broke its policy: %s", e.Entry.Text)
			}
		}
	}))
	t.Cleanup(cancel)
	b := browser{t, ctx}
	b.do()
	return b
}

func (b browser) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	check(b.t, chromedp.Do(b.ctx, actions...))
}

// await waits for an expression to be true.
func (b browser) await(format string, args ...any) {
	b.t.Helper()
	expression := fmt.Sprintf(format, args...)
	eventually(b.t, func() string {
		type answer struct {
			OK   bool
			Text string
		}
		result, err := chromedp.Run(b.ctx, chromedp.Evaluate[answer]("({OK: Boolean("+expression+"), Text: document.body.innerText})"))
		return unless(result.OK, "not so: %s (%v). The page says:\n%.3000s", expression, err, result.Text)
	})
}

func (b browser) sees(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.await("document.body.innerText.includes(%+q)", text)
	}
}

func (b browser) counts(selector string, want int) {
	b.t.Helper()
	b.await("document.querySelectorAll(%q).length === %d", selector, want)
}

// press focuses an element once it is on show, and types keys there.
func (b browser) press(selector string, keys ...string) {
	b.t.Helper()
	b.await("(e => (e?.focus(), e === document.activeElement))(document.querySelector(%q))", selector)
	b.do(chromedp.KeyEvent(strings.Join(keys, "")))
}

func (b browser) visit(view string) {
	b.t.Helper()
	b.await("location.hash = %q", "#/"+view)
}

// signIn opens the dashboard at an address, and waits for its first view.
func (b browser) signIn(address, token string) {
	b.t.Helper()
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(dashboard.Link(address, token)))
	b.sees("From offer to use")
}

// follow clicks the link in the view that has exactly this text.
func (b browser) follow(text string) {
	b.t.Helper()
	b.await(`(link => link && (link.click(), true))([...document.querySelectorAll("#view a")].find(a => a.textContent === %q))`, text)
}

// lacks is for after a wait for what replaces the texts.
func (b browser) lacks(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.await("!document.body.innerText.includes(%+q)", text)
	}
}

// hasRows waits until the view's tables have one row for each pattern, in order. A row's text has single spaces.
func (b browser) hasRows(patterns ...string) {
	b.t.Helper()
	b.counts("tbody tr", len(patterns))
	for i, pattern := range patterns {
		b.await(`new RegExp(%q).test(document.querySelectorAll("tbody tr")[%d]?.innerText.replace(/\s+/g, " ").trim())`, pattern, i)
	}
}

// search types over what the search field has.
func (b browser) search(text string) {
	b.t.Helper()
	b.await(`(field => field && (field.focus(), field.select(), true))(document.querySelector("[type=search]"))`)
	b.press("[type=search]", text)
}
