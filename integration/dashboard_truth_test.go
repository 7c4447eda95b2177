package integration

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/framework/standalone"
)

// showsLeased waits for the figure above one of the overview's charts.
func (b browser) showsLeased(chart int, want string) {
	b.t.Helper()
	b.await(`document.querySelectorAll(".readout")[%d]?.querySelectorAll("dd")[2].innerText === %q`, chart, want)
}

func TestDashboardLinksAreExactAndSearchFindsWhatARowShows(t *testing.T) {
	parallel(t)
	needOwnAgents(t)
	short, long := "host2", "host20"
	b, c := startBrowser(t), startClusterOn(t, startOuter(t,
		standalone.Agent{Hostname: short, Resources: "cpus:2;mem:1024", Attributes: "rack:r1"},
		standalone.Agent{Hostname: long, Resources: "cpus:2;mem:1024", Attributes: "rack:r2"}))
	on := func(host, queue string) *client.Lease {
		ask := c.openIn(c.Client, queue).Ask(client.Request{Size: size(100, 32), Node: host})
		return must(ask.Next(c.ctx))(t)
	}
	first, second := on(short, "etl"), on(long, "etl-nightly")
	b.signIn(c.login.Addr, c.login.Token)

	b.visit("nodes")
	b.follow(short)
	b.hasRows(first.ID() + " running .* " + short + " ")
	b.follow(short)
	b.hasRows("^" + short + " .*rack:r1 ready")
	b.follow("host " + short + " ×")
	b.counts("tbody tr", 2)
	b.visit("queues")
	b.follow("etl")
	b.hasRows(` root\.etl 1 `)

	must(c.Drain(c.ctx, long, 10*time.Minute))(t)
	b.visit("nodes")
	b.sees("Outside load")
	b.search("rack:r1")
	b.hasRows("^" + short + " ")
	b.search("Draining")
	b.hasRows("^" + long + ` .*draining .*leases may run until \d\d:\d\d:\d\d, 9m \d+s from now`)
	b.press("[type=search]", kb.Escape)
	b.counts("tbody tr", 2)
	b.await(`document.querySelector("[type=search]").value === "" && location.hash === "#/nodes"`)

	failed := must(c.Submit(c.ctx, client.Job{Size: size(100, 32), Command: client.Command{Args: []string{"false"}}}))(t).GetId()
	b.visit("apps?q=failed")
	b.hasRows(failed + " failed")
	b.visit("leases?q=under+notice")
	b.hasRows(second.ID())
	b.visit("leases?q=failed")
	b.follow("Include those that have ended")
	b.hasRows(failed + ".* failed status 1")
	b.visit("waiting?q=nothing")
	b.sees("No waiting apps match")
}

func TestDashboardShowsTheFiguresThatTheCommandLineDoes(t *testing.T) {
	parallel(t)
	needOwnAgents(t)
	queues := `<queue name="a"/><queue name="b"><weight>3</weight></queue>
		<queue name="closed"><weight>0.001</weight><maxResources>0 mb, 0 vcores</maxResources><minResources>0 mb, 0 vcores</minResources></queue>
		<queue name="odd"><maxResources>1100 mb, 1 vcores</maxResources></queue>`
	for _, name := range strings.Fields("q0 q1 q2 q3 q4 q5 q6 q7 q8 q9 zlast") {
		queues += `<queue name="` + name + `"/>`
	}
	outer := startOuter(t, standalone.Agent{Hostname: "agent1", Resources: "cpus:64;mem:4096;gpus:4"})
	b, c := startBrowser(t), startClusterOn(t, outer, "--queues", queueFile(t, queues))
	b.signIn(c.login.Addr, c.login.Token)
	b.counts("tbody tr", 12)
	b.sees("All 16 queues", "0.001 · drf", "max 0 CPU · 0 MiB", "max 1 CPU · 1,100 MiB")

	b.visit("overview?span=86400s")
	gpus := func(count int64) client.Resources { return size(2000, 64).Add(client.Count("gpus", count)) }
	c.acquire(c.openIn(c.Client, "a"), gpus(4), 1)
	b.showsLeased(0, "2")
	b.showsLeased(2, "4")
	b.sees("2 CPU · 64 MiB · 4 GPUs")
	// The agent's GPUs and its 64 CPUs have been on offer.
	b.await(`[...[...document.querySelectorAll("polyline.offered")].at(-1).points].some(point => point.y === 0)`)
	b.await(`Number(document.querySelector(".plot .y span").innerText) <= 4`)
	b.await(`[...document.querySelectorAll("polyline")].every(line => [...line.points].every(point => point.y >= 0))`)

	c.openIn(c.Client, "b").Ask(client.Request{Size: gpus(1), Count: 4})
	b.visit("queues?q=over+its+share")
	b.hasRows(`^root\.a .* 4 of a share of 1 over its share`)
	b.visit("nodes")
	b.sees("GPUs", "4 held · 4 leased")
	c.acquire(c.openIn(c.Client, "zlast"), size(100, 32), 1)
	b.visit("overview")
	b.sees("zlast", "4 of a share of")

	for _, skew := range []time.Duration{5 * time.Minute, -10 * time.Minute} {
		b.await("(real => Date.now = () => real() + %d)(Date.now)", skew.Milliseconds())
		b.visit("leases?queue=zlast")
		b.hasRows(` ([1-9]\d?s|1m \d+s)$`)
		b.visit("pools")
		b.sees("No pools", "Live")
	}
}

func TestDashboardSaysWhatAnActionDid(t *testing.T) {
	parallel(t)
	b, c := startBrowser(t), startClusterOn(t, oneAgent(t))
	b.signIn(c.login.Addr, c.login.Token)
	b.visit("flex")
	b.press("#flex [name=constraint]", "hostname LIKE nowhere")
	// The second click comes once the first has been answered, as it does on a fast network.
	b.await(`(form => {
		form.instances.value = 2;
		new MutationObserver((_, observer) => (observer.disconnect(), form.querySelector("button").click())).observe(toast, {childList: true});
		return form.querySelector("button").click(), true;
	})(document.querySelector("#flex"))`)
	b.await(`performance.getEntriesByType("resource").filter(r => r.name.endsWith("FlexUp")).length === 2`)
	b.counts("#toast .good", 1)
	b.sees("Added 2 of")
	if instances := must(c.Instances(c.ctx))(t).GetInstances(); len(instances) != 2 {
		t.Errorf("a double click added %d", len(instances))
	}

	// The manager does what it is asked, and its answer is lost. The repeat must add nothing, and a later request must.
	b.await(`(real => window.fetch = async (url, request) => {
		const response = await real(url, request);
		if (url.endsWith("FlexUp")) throw (window.fetch = real, new TypeError());
		return response;
	})(window.fetch)`)
	b.press("#flex [name=instances]", kb.ArrowUp, kb.Enter)
	b.sees("may or may not have been done")
	b.press("#flex [name=instances]", kb.Enter)
	b.sees("Added 3 of")
	b.counts("tbody tr", 5)
	b.press("#flex [value=down]", kb.Enter)
	b.press("#yes", kb.Enter)
	b.counts("tbody tr", 2)
	b.press("#flex [name=instances]", kb.Enter)
	b.counts("tbody tr", 5)

	b.press("#flex [name=constraint]", "(", kb.Enter)
	b.counts("#toast .bad[role=alert]", 1)
	b.sees("Could not flex up.")
	b.press("#toast button", kb.Enter)
	b.counts("#toast:empty", 1)
	b.await(`(import("./api.js").then(api => api.call("Manager/FlexUp", {instances: 1.5})).catch(e => window.said = e.message), /cannot read a value/.test(window.said))`)
	b.visit("apps?after=nonsense")
	b.sees("No apps of yours")
	b.visit("inspect?id=gone")
	b.counts("#view .notice.bad", 1)

	job := c.submitGated()
	b.visit("inspect?id=" + job.id)
	b.press("[data-kill]", kb.Enter)
	b.counts("dialog[open]", 1)
	job.finish(api.App_FINISHED)
	b.press("#yes", kb.Enter)
	b.sees("It had already ended", "3 of 3 succeeded")
	b.lacks("Killed")
}

func TestDashboardSaysWhenItsDataIsStale(t *testing.T) {
	parallel(t)
	b, c := startBrowser(t), startClusterOn(t, oneAgent(t))
	var broken atomic.Bool
	manager := httputil.NewSingleHostReverseProxy(must(url.Parse(c.login.Addr))(t))
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if broken.Load() {
			http.Error(w, "<h1>Bad Gateway</h1>", http.StatusBadGateway)
			return
		}
		manager.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	c.acquire(c.open(), size(10, 4), 50)
	user := c.status().GetUser()
	b.signIn(proxy.URL, c.login.Token)
	b.visit("leases")
	b.counts("tbody tr", 50)
	b.await("(scrollTo(0, 1e6), scrollY > 300)")
	wantMark := func(pattern string) {
		t.Helper()
		b.await(`(link => new RegExp(%q).test(link.innerText) && link.getBoundingClientRect().top >= 0)(document.querySelector("#link"))`, pattern)
	}

	broken.Store(true)
	wantMark(`^Stale: \d+s old`)
	b.sees("HTTP 502")
	b.counts("#view.stale tbody tr", 50)
	broken.Store(false)
	wantMark("^Live")

	check(t, c.serve.Process.Signal(syscall.SIGSTOP))
	t.Cleanup(func() { _ = c.serve.Process.Signal(syscall.SIGCONT) })
	// That is before the call that is under way gives up.
	wantMark(`^Stale: 1?\ds old`)
	b.visit("nodes")
	b.sees("Waiting for the manager")
	check(t, c.serve.Process.Signal(syscall.SIGCONT))
	wantMark("^Live")

	b.press("#sign-out", kb.Enter)
	broken.Store(true)
	b.press("#token", "nonsense", kb.Enter)
	b.sees("Not signed in. The manager does not answer")
	b.await(`document.body.className === "out" && sessionStorage.length === 0 && document.querySelector("#user").textContent === ""`)
	broken.Store(false)
	b.press("#token", c.login.Token, kb.Enter)
	b.await(`document.querySelector("#user").innerText === %q`, user)
	b.do(chromedp.Navigate("about:blank")) // The proxy does not close while a call is under way.
}
