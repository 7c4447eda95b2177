package integration

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/sluice-scheduler/sluice/client"
)

func TestDashboardShowsAJobByItsCopies(t *testing.T) {
	parallel(t)
	b, c, dir := startBrowser(t), startClusterOn(t, oneAgent(t)), sharedDir(t)
	submit := func(job client.Job, script string) string {
		job.Size, job.Command = size(100, 64), client.Command{Args: []string{"sh", "-c", script}, Dir: dir}
		return must(c.Submit(c.ctx, job))(t).GetId()
	}
	gate := submit(client.Job{App: client.AppSpec{Name: "gate"}}, untilGo)
	job := submit(client.Job{App: client.AppSpec{Name: "sweep"}, Lines: []string{"fine", "é<b>", "good", "worse"}, After: []string{gate}},
		`echo "ran $SLUICE_INDEX"; [ $((SLUICE_INDEX % 2)) = 0 ] || [ -e mended ]`)
	alice, _, err := c.IssueToken(c.ctx, client.TokenSpec{User: "alice"})
	check(t, err)
	c.openSpec(c.connect(alice), client.AppSpec{Name: "hers"})

	b.signIn(c.login.Addr, c.login.Token)
	b.visit("apps")
	b.hasRows("^sweep ", "^gate ")
	b.press("[data-param=mine]", " ")
	b.hasRows("^hers ", "^sweep ", "^gate ")
	b.visit("waiting?q=dependency")
	b.hasRows("^sweep .* dependency")
	b.follow("sweep")
	b.hasRows("dependency", gate+" success waiting", "^0 fine waiting 0", "^1 é<b> waiting", "^2 ", "^3 ")

	check(t, os.WriteFile(filepath.Join(dir, "go"), nil, 0o644))
	peak := map[bool]string{true: `\d+ MiB of 64 MiB`, false: ".*"}[enforcing]
	b.hasRows("success met", `^1 é<b> failed .*status 1 1 \d+m?s `+peak+" .* Output Retry$", "^3 worse failed", "^0 fine succeeded 1 .* Output$", "^2 good succeeded")
	b.counts("tbody .badge.bad", 2)

	check(t, os.WriteFile(filepath.Join(dir, "mended"), nil, 0o644))
	b.press(`[data-copy="3"]`, kb.Enter)
	b.hasRows("", "^1 é<b> failed", "^0 ", "^2 ", "^3 worse succeeded 2 ")
	b.search("WORSE")
	b.hasRows("", "^3 ")
	b.follow("Output")
	b.sees("copy 3, try 2", "ran 3")
	b.follow("sweep")
	b.sees("Retry 1 copy")
	b.press("[data-retry]:not([data-copy])", kb.Enter)
	b.sees("4 of 4 succeeded")
	b.counts("[data-retry]", 0)
	b.press("[data-param=tries]", " ")
	b.sees("copy 1, try 1", "copy 1, try 2")
	b.visit("leases?ended=1&q=copy+3,+try+1")
	b.hasRows("copy 3, try 1 failed status 1")

	if output, err := c.cli(c.login, "run", "--name", "attached", "--cpu", "0.1", "--mem", "32", "-n", "2", "--", "false").CombinedOutput(); err == nil {
		t.Fatalf("false succeeded: %s", output)
	}
	b.visit("apps")
	b.follow("attached")
	b.hasRows("^0 failed", "^1 failed")
	b.sees("sluice retry ")

	submit(client.Job{App: client.AppSpec{Name: "limping"}, Copies: 2}, `[ $SLUICE_INDEX = 1 ] && sleep 600`)
	b.visit("apps?q=failed")
	b.hasRows("^limping .* running .* 1 failed", "^attached .* failed")

	// Another user sees which copy each lease ran, but not its line.
	b.signIn(c.login.Addr, alice.Token)
	b.visit("inspect?id=" + job)
	b.sees("copy 3, try 2")
	b.lacks("worse", "Retry")
}

func TestDashboardSaysWhyCopiesDoNotRun(t *testing.T) {
	parallel(t)
	b, c := startBrowser(t), startClusterOn(t, oneAgent(t))
	b.signIn(c.login.Addr, c.login.Token)
	open := func(job client.Job, argv ...string) string {
		job.Size, job.Command.Args = size(100, 64), argv
		id := must(c.Submit(c.ctx, job))(t).GetId()
		b.visit("inspect?id=" + id)
		b.sees("Job " + id)
		return id
	}
	gang := open(client.Job{Copies: 2, Gang: true}, "false")
	b.sees("Retry the gang")
	b.counts("[data-copy]", 0)

	open(client.Job{After: []string{gang}}, "true")
	b.press("[data-retry]", kb.Enter)
	b.sees("The job has failed again")

	open(client.Job{Copies: 2, Parallel: 1}, "sleep", "600")
	b.hasRows("^0 running", "^1 waiting .*--parallel")
	must(c.Drain(c.ctx, c.nodes()[0].GetId(), time.Hour))(t)
	b.hasRows(`^0 under notice until .* 59m \d+s from now`, "^1 waiting")
}

func TestDashboardKeepsThePlaceInALongList(t *testing.T) {
	parallel(t)
	b, c := startBrowser(t), startClusterOn(t, oneAgent(t))
	leases := c.acquire(c.open(), size(10, 4), 110)
	b.signIn(c.login.Addr, c.login.Token)
	b.visit("leases")
	b.counts("tbody tr", 50)
	b.press("[data-key=Next]", kb.Enter)
	b.sees("Page 2")
	b.await(`(top => top > 0 && top < innerHeight / 2)(document.querySelector("tbody tr").getBoundingClientRect().top)`)

	b.await("(scrollTo(0, 700), scrollY === 700)")
	b.follow(leases[80].ID())
	b.sees("Lease " + leases[80].ID())
	b.await("(history.back(), true)")
	b.sees("Page 2")
	b.await("scrollY === 700")
	b.do(chromedp.Reload())
	b.await("scrollY === 700")
}
