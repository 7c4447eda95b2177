package integration

import (
	"syscall"
	"testing"

	"github.com/sluice-scheduler/sluice/api"
)

func (c *cluster) totalUsage() *api.UsageRow {
	return must(c.Usage(c.ctx, &api.UsageRequest{}))(c.t).GetTotal()
}

// burn spends half a second of CPU time in a child, by the kernel's count, however busy the machine is.
const burn = `sh -c 'while read -r _ _ _ _ _ _ _ _ _ _ _ _ _ u s _ </proc/$$/stat; [ $((u+s)) -lt 50 ]; do :; done'`

func TestUsageShowsWhatLeasesReallyUsedAndSurvivesARestart(t *testing.T) {
	needCgroups(t)
	parallel(t)
	c := startCluster(t)
	lease := c.acquire(c.open(), size(1000, 64), 1)[0]
	c.sleeper(lease)
	eventually(t, func() string {
		total := c.totalUsage()
		return unless(total.GetUsed().GetGibHours() > 0, "no memory is counted in %v", total)
	})
	c.sh(lease, burn+"; "+burn)
	lease.Release()
	eventually(t, func() string {
		live, total := c.status().GetLeased().GetMilliCpu(), c.totalUsage()
		return unless(live == 0 && total.GetUsed().GetCpuHours()*3600 >= 0.95, "%d mCPU are leased, and the total is %v", live, total)
	})
	before := c.totalUsage()
	if used, leased := before.GetUsed(), before.GetLeased(); used.GetCpuHours() > leased.GetCpuHours() ||
		used.GetGibHours() > leased.GetGibHours()/2 || before.GetUnmeasured().GetCpuHours() > 0 {
		t.Errorf("the total is %v", before)
	}

	c.serve.stop(syscall.SIGTERM)
	c.start()
	if after := c.totalUsage(); after.GetLeased().GetCpuHours() != before.GetLeased().GetCpuHours() ||
		after.GetUsed().GetCpuHours() < before.GetUsed().GetCpuHours() {
		t.Errorf("a restart made %v of %v", after, before)
	}
	check(t, c.operate("usage", "--since", "7d", "--by", "user"))
	wantError(t, c.operate("usage", "--since", "yesterday"), "like 12h or 7d")
	wantError(t, c.operate("usage", "--since", "1h", "--until", "2h"), "the range is empty")
}

func TestUsageIsUnknownWithoutEnforcement(t *testing.T) {
	parallel(t)
	c := startCluster(t, "--enforce=false")
	c.sh(c.acquire(c.open(), size(250, 64), 1)[0], "true")
	if total := c.totalUsage(); total.GetUsed() != nil || total.GetLeased().GetCpuHours() == 0 {
		t.Errorf("the total is %v", total)
	}
}
