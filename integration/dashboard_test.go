package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
	"github.com/sluice-scheduler/sluice/internal/transport"
	"github.com/sluice-scheduler/sluice/rm/dashboard"
)

const hostileName = `<img src=x onerror="document.title='run'"></td><script>alert(1)</script>&amp;` + "\u202eexe.txt"

func TestDashboardShowsAndChangesACluster(t *testing.T) {
	parallel(t)
	b, c := startBrowser(t), startClusterOn(t, oneAgent(t))
	app := c.openSpec(c.Client, client.AppSpec{Name: hostileName})
	lease := c.acquire(app, size(250, 64), 1)[0]
	c.sh(lease, `seq 30000; echo '<b>bold</b> é'`)
	c.acquire(c.open(), size(10, 4), 55)
	app.Ask(client.Request{Size: size(c.status().GetLargest().GetMilliCpu(), 64)})

	b.do(chromedp.Navigate(c.login.Addr))
	b.press("#token", "wrong", kb.Enter)
	b.counts("#refused:not(:empty)", 1)
	b.do(chromedp.SetUploadFiles("#file", []string{filepath.Join(c.dir, "admin.json")}))
	b.sees("From offer to use", "Fair share", hostileName, "What would help")
	b.await(`document.querySelectorAll(".readout dd")[2].innerText === "0.8"`)
	if enforcing {
		b.await(`/^[0-9]/.test(document.querySelectorAll(".readout dd")[7].innerText)`)
	}
	b.press(".plot svg", kb.ArrowLeft)
	b.counts(".cursor", 2)

	b.press("#view", "3")
	b.sees("Outside load", lease.Info().GetHost(), "0.8 leased")
	b.press("#view", "5")
	b.counts("tbody tr", 50)
	b.press("[data-key=Next]", kb.Enter)
	b.counts("tbody tr", 6)
	b.press("#view", "/")
	b.await(`document.activeElement.type === "search" && !document.activeElement.select()`) // chromedp types even a key that the page has taken.
	b.press("[type=search]", "ONERROR")
	b.counts("tbody tr", 1)
	b.press("tbody a", kb.Enter)
	b.sees(hostileName, "30000\n<b>bold</b> é", "The first 156,900 bytes are left out")
	b.counts("main img, main script, main pre b", 0)
	b.press("[data-kill]")
	c.sh(lease, "echo later")
	b.sees("later")
	b.await("document.activeElement.dataset.kill")

	if audit := string(must(os.ReadFile(filepath.Join(c.dir, "audit.log")))(t)); regexp.MustCompile(`"call":"(Status|List|Why|Logs)`).MatchString(audit) {
		t.Errorf("looking fills the audit log:\n%s", audit)
	}

	// Another user sees the lease, and can neither read it nor kill it.
	alice, token, err := c.IssueToken(c.ctx, client.TokenSpec{User: "alice"})
	check(t, err)
	b.await("location.href = %q", dashboard.Link(c.login.Addr, alice.Token))
	b.sees("alice", "From offer to use")
	b.visit("inspect?id=" + lease.ID())
	b.sees("Only the owner and administrators")
	b.counts("[data-kill], pre, #download", 0)
	b.await(`(import("./api.js").then(api => api.call("Dashboard/Logs", {lease: %q})).catch(e => window.code = e.code), window.code === "permission_denied")`, lease.ID())
	b.await(`(import("./api.js").then(api => api.chunksOf("Dashboard/Download", {lease: %q}).next()).catch(e => window.download = e.code), window.download === "permission_denied")`, lease.ID())
	b.visit("flex")
	b.sees("No instances")
	b.counts("#flex", 0)
	check(t, c.RevokeToken(c.ctx, token.GetId()))
	b.counts("body.out #view:empty", 1)

	b.press("#token", c.login.Token, kb.Enter)
	b.press("#flex [name=constraint]", "hostname LIKE nowhere", kb.Enter)
	b.sees("Added 1 of", "pending")
	b.press("#flex [value=down]", kb.Enter)
	b.press("#yes", kb.Enter)
	b.sees("Took away 1 of", "No instances")

	b.visit("inspect?id=" + lease.ID())
	b.press("[data-kill]", kb.Enter, kb.Enter) // The dialog starts on Cancel.
	b.counts("dialog[open]", 0)
	if output, _ := c.sh(lease, "echo alive"); output != "alive" {
		t.Errorf("got %q", output)
	}
	b.press("[data-kill]", kb.Enter)
	// Cancelling and asking again in one task makes sure that the first dialog's close event comes late.
	b.await(`(document.querySelector("dialog [autofocus]").click(), document.querySelector("[data-kill]").click(), true)`)
	b.press("#yes", kb.Enter)
	c.awaitEnding(lease, api.Ending_KILLED)
	b.sees("killed by", "alive")

	must(c.CreatePool(c.ctx, client.PoolSpec{Name: "warm-ones", Size: size(10, 16), Min: 1, Command: client.Command{Args: []string{"sleep", "600"}}}))(t)
	b.visit("pools")
	b.sees("warm-ones", "0 of 1")
	b.visit("inspect?id=<i>none")
	b.sees(`there is no app or lease "<i>none"`)
}

func TestDashboardLinkOfDevSignsInAndStaysOutOfLogs(t *testing.T) {
	parallel(t)
	needStandalone(t)
	b, home := startBrowser(t), []string{"HOME=" + t.TempDir(), "XDG_CACHE_HOME="}
	dev := startProcess(t, home, "dev")
	dev.awaitLog(t, "#token=")
	link := regexp.MustCompile(`http\S+#token=\S+`).FindString(dev.log(t))
	b.do(chromedp.Navigate(link))
	b.sees("From offer to use", "Nothing waits")
	b.await(`location.hash === "#/overview"`)
	b.await(`performance.getEntriesByType("resource").every(r => r.name.startsWith(location.origin))`)

	b.await("window.before = getComputedStyle(document.body).backgroundColor")
	b.press("#theme", kb.Enter)
	b.await("getComputedStyle(document.body).backgroundColor !== window.before")
	b.do(chromedp.Reload())
	b.sees("From offer to use")
	b.press("#sign-out", kb.Enter)
	b.await(`sessionStorage.length === 0 && !document.body.innerText.includes("Overview")`)

	page, err := must(transport.NewClient(link, transport.Trust{}))(t).Get(link)
	check(t, err)
	defer page.Body.Close()
	if policy := page.Header.Get("Content-Security-Policy"); !strings.Contains(policy, "default-src 'none'") {
		t.Errorf("the policy is %q", policy)
	}
	if output := must(exec.Command(binary, "dev", "--", "true").CombinedOutput())(t); strings.Contains(string(output), "token=") {
		t.Errorf("dev with a command said: %s", output)
	}
}
