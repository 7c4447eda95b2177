package integration

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/sluice-scheduler/sluice/client"
)

const (
	logBox  = `document.querySelector("#output .log")`
	logText = `document.querySelector("#output pre")?.textContent`
)

// watch opens the page of a new lease.
func (b browser) watch(c *cluster) *client.Lease {
	b.t.Helper()
	lease := c.acquire(c.open(), size(500, 64), 1)[0]
	b.visit("inspect?id=" + lease.ID())
	b.sees("No output")
	return lease
}

func TestDashboardShowsOutputAsATerminalWouldAndKeepsTheReadersPlace(t *testing.T) {
	parallel(t)
	b, c := startBrowser(t), startClusterOn(t, oneAgent(t))
	b.signIn(c.login.Addr, c.login.Token)
	lease := b.watch(c)
	c.sh(lease, `printf '\033]0;title\a\033[?25l\033[1;31merror\033[m plain\n10%%\r100%%\n\344\270'`)
	b.await(logText + ` === "error plain\n100%%\n"`)
	b.await(`(([red, plain]) => red.color !== plain.color && red.fontWeight > plain.fontWeight)([...document.querySelectorAll("pre span span")].map(e => getComputedStyle(e)))`)
	c.sh(lease, `printf '\226\n'; seq -f 'line %g' 200`)
	b.await(logText + `.includes("100%%\n世\nline 1\n")`)
	atEnd := `(box => box.scrollTop > 0 && box.scrollHeight - box.scrollTop - box.clientHeight < 4)(` + logBox + `)`
	b.await("%s", atEnd)

	// What follows is more than one reading brings, and more lines than a page keeps for a reader at the end.
	b.await(`(getSelection().selectAllChildren(document.querySelectorAll("pre > span")[20]), ` + logBox + `.scrollTop = 300)`)
	c.sh(lease, `seq -f 'more %g' 1500`)
	b.sees("more 1500")
	c.sh(lease, `seq -f 'flood %g' 20000`)
	b.sees("flood 20000", "bytes went by")
	b.await(`getSelection().toString().trim() === "line 18" && ` + logBox + `.scrollTop === 300`)
	b.await(logText + `.match(/^more 1$/gm).length === 1`)
	b.await(`(getSelection().removeAllRanges(), ` + logBox + `.scrollTop = 1e9)`)

	// A progress bar that is longer than a reading stays one line, and a smaller window goes on following.
	for _, span := range []string{"1 9000", "9001 12000"} {
		c.sh(lease, `seq -f 'é %g' `+span+` | tr '\n' '\r'`)
		b.await(logText+`.endsWith("\né %s\n") && `+logText+`.match(/é/g).length === 1`, strings.Fields(span)[1])
		b.await("%s", atEnd)
		b.do(chromedp.EmulateViewport(600, 500))
	}

	// Rows that are redrawn for longer than a reading stay whole too, even one that is not touched again.
	c.sh(lease, `printf '\nidle\nbusy\nquiet\n'; seq 6000 | sed 's/.*/\x1b[2Abusy &\r\x1b[2B/' | tr -d '\n'`)
	b.await(logText + `.endsWith("\nidle\nbusy 6000\nquiet\n")`)
}

func TestDashboardShowsTheEndOfALargeLogAndDownloadsAllOfIt(t *testing.T) {
	parallel(t)
	const logBytes = 40 << 20
	b, c, downloads := startBrowser(t), startClusterOn(t, oneAgent(t)), t.TempDir()
	b.signIn(c.login.Addr, c.login.Token)
	lease, dir := b.watch(c), sharedDir(t)
	script := fmt.Sprintf(`yes 'ééééééé' | head -c %d; printf '\nfilled\n'; %s; echo 'the error' >&2; exit 3`, logBytes, untilGo)
	must(lease.Start(c.ctx, client.Command{Args: []string{"sh", "-c", script}, Dir: dir, EndsLease: true}))(t)
	b.sees("filled")
	b.await(`/^(ééééééé\n)+/.test(` + logText + `)`)

	// The page that first shows the ending must ask for the log, however large that is.
	b.await(`(new MutationObserver(() => document.querySelector(".badge.bad") && (window.endedAt ??= performance.now()))
		.observe(view, {subtree: true, childList: true, attributes: true}), true)`)
	check(t, os.WriteFile(filepath.Join(dir, "go"), nil, 0o644))
	b.sees("status 3", "filled\nthe error")
	b.await(`performance.getEntriesByType("resource").filter(r => r.name.endsWith("/Logs") && r.startTime > endedAt).length <= 2`)

	must(chromedp.Call(b.ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{
		Behavior: cdpbrowser.SetDownloadBehaviorBehaviorAllow, DownloadPath: downloads,
	}))(t)
	b.press("#download", kb.Enter)
	eventually(t, func() string {
		saved, err := os.ReadFile(filepath.Join(downloads, lease.ID()+".log"))
		const end = "\nfilled\nthe error\n"
		return unless(len(saved) == logBytes+len(end) && strings.HasSuffix(string(saved), end), "the file has %d bytes: %v", len(saved), err)
	})
}

func TestDashboardGoesOnWhileALeasesNodeHangs(t *testing.T) {
	parallel(t)
	b, c := startBrowser(t), startClusterOn(t, oneAgent(t))
	lease := c.acquire(c.open(), size(500, 64), 1)[0]
	c.sh(lease, "echo written")
	node := int(c.nodes()[0].GetPid())
	b.signIn(c.login.Addr, c.login.Token)
	check(t, syscall.Kill(node, syscall.SIGSTOP))
	t.Cleanup(func() { _ = syscall.Kill(node, syscall.SIGCONT) })
	b.visit("inspect?id=" + lease.ID())
	// These are all there while the first reading is still under way.
	b.await(`["Kill lease", "Live", "Reading…", "node has not answered for"].every(text => document.body.innerText.includes(text))`)
	check(t, syscall.Kill(node, syscall.SIGCONT))
	b.sees("written")
	b.lacks("has not answered")
}

// wantToFollowThrough checks that a page shows a lease's output from before and after an outage, once each, with no reload.
func (b browser) wantToFollowThrough(c *cluster, outage func()) *client.Lease {
	b.t.Helper()
	lease := b.watch(c)
	c.sh(lease, "echo before")
	b.sees("before")
	outage()
	c.sh(lease, "echo after")
	b.await(logText + ` === "before\nafter\n"`)
	b.sees("Live", "running")
	b.counts(".notice.bad", 0)
	return lease
}

func TestDashboardOverTLSOutlivesTheManagerAndTheNode(t *testing.T) {
	parallel(t)
	_, port, _ := net.SplitHostPort(restartableAddress())
	c := startClusterOn(t, oneAgent(t), "--listen", ":"+port, "--advertise", "127.0.0.1", "--idle-timeout", "1s")
	b := startBrowserTrusting(t, c.login.CA)
	b.signIn(c.login.Addr, c.login.Token)
	b.await(`location.protocol === "https:"`)
	lease := b.wantToFollowThrough(c, func() {
		c.serve.stop(syscall.SIGKILL)
		b.sees("Stale", "before")
		c.start()
	})

	// The log is then in the node's sandbox on Mesos, and in the manager's log store on Kubernetes.
	lease.Release()
	eventually(t, func() string { return unless(len(c.nodes()) == 0, "the nodes are still %v", c.nodes()) })
	b.signIn(c.login.Addr, c.login.Token)
	b.visit("inspect?id=" + lease.ID())
	b.await(logText + ` === "before\nafter\n"`)
}

func TestDashboardOnAStandbyOutlivesTheLeader(t *testing.T) {
	parallel(t)
	b := startBrowser(t)
	c, _ := startOnZooKeeper(t)
	standby, address := c.standby()
	b.signIn("http://"+address, c.login.Token)
	b.wantToFollowThrough(c, func() {
		c.serve.stop(syscall.SIGKILL)
		c.serve = standby
		standby.awaitLog(t, "msg=serving")
	})
}
