package integration

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-scheduler/sluice/api"
	"github.com/sluice-scheduler/sluice/client"
)

// scrapeInterval is also how long a scrape may take.
const scrapeInterval = 500 * time.Millisecond

type grafanaDashboard struct {
	Templating struct {
		List []struct{ Name, Type, Query, AllValue string }
	}
	Panels []grafanaPanel
}

type grafanaPanel struct {
	Title       string
	FieldConfig struct{ Defaults struct{ Unit string } }
	Targets     []struct{ Expr, LegendFormat string }
}

// prometheus is a real server, whose queries are made as Grafana would make them.
type prometheus struct {
	t       *testing.T
	address string
	started time.Time
	// variables has the text that replaces each of Grafana's variables, by name.
	variables map[string]string
}

// startPrometheus scrapes the managers with the manual's settings, and loads the alert rules.
func startPrometheus(c *cluster, managers ...string) *prometheus {
	t, dir := c.t, c.t.TempDir()
	login, _, err := c.IssueToken(c.ctx, client.TokenSpec{User: "prometheus"})
	check(t, err)
	settings := shown{
		page: "docs/operating/monitoring.md", with: "scrape_configs", fill: []string{"manager1:7650", managers[0], "manager2:7650", managers[1]},
	}.script(t)
	for name, text := range map[string]string{
		"prometheus.yml": fmt.Sprintf("global: {scrape_interval: %v}\n%s", scrapeInterval, settings),
		"alerts.yml":     string(must(os.ReadFile("../monitoring/alerts.yml"))(t)),
		"sluice.token":   login.Token,
		"sluice-ca.pem":  login.CA,
	} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	p := &prometheus{t: t, address: restartableAddress(), started: time.Now(), variables: map[string]string{"__rate_interval": "1m"}}
	startProgram(t, "prometheus", nil, "--config.file", filepath.Join(dir, "prometheus.yml"),
		"--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", p.address).awaitLog(t, "Server is ready")
	return p
}

// call fails the test if Prometheus refuses, as it does an invalid query.
func (p *prometheus) call(path string, form url.Values, data any) {
	p.t.Helper()
	response, err := http.Get("http://" + p.address + "/api/v1/" + path + "?" + form.Encode())
	check(p.t, err)
	defer response.Body.Close()
	answer := struct {
		Error    string
		Warnings []string
		Data     any
	}{Data: data}
	check(p.t, json.NewDecoder(response.Body).Decode(&answer))
	if response.StatusCode != http.StatusOK || len(answer.Warnings) > 0 {
		p.t.Fatalf("Prometheus answers %v with %s: %s %v", form, response.Status, answer.Error, answer.Warnings)
	}
}

func (p *prometheus) expand(query string) string {
	return os.Expand(query, func(name string) string {
		value, known := p.variables[name]
		if !known {
			p.t.Fatalf("%s has the unknown variable %s", query, name)
		}
		return value
	})
}

// choices returns what the menu of a variable offers.
func (p *prometheus) choices(query string) (values []string) {
	parts := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(query)
	if parts == nil {
		p.t.Fatalf("this test cannot evaluate the variable %s", query)
	}
	p.call("label/"+parts[2]+"/values", url.Values{"match[]": {p.expand(parts[1])}}, &values)
	return values
}

// A curve is one line of a panel.
type curve struct {
	legend string
	// now is NaN if the line stops short of the present.
	now, highest float64
}

// curves runs a query over all the time since Prometheus started. It leaves out series with no number to draw.
func (p *prometheus) curves(query, legendFormat string) (curves []curve) {
	p.t.Helper()
	var data struct {
		Result []struct {
			Metric map[string]string
			Values [][2]json.RawMessage
		}
	}
	start := p.started.Truncate(time.Second)
	end := start.Add(time.Since(start).Truncate(scrapeInterval))
	p.call("query_range", url.Values{
		"query": {p.expand(query)}, "start": {start.Format(time.RFC3339Nano)}, "end": {end.Format(time.RFC3339Nano)}, "step": {scrapeInterval.String()},
	}, &data)
	for _, series := range data.Result {
		drawn := curve{now: math.NaN(), highest: math.Inf(-1)}
		drawn.legend = regexp.MustCompile(`{{\w+}}`).ReplaceAllStringFunc(legendFormat, func(field string) string {
			value := series.Metric[strings.Trim(field, "{}")]
			if value == "" {
				p.t.Fatalf("the legend %q names a label that %s does not give: %v", legendFormat, query, series.Metric)
			}
			return value
		})
		for _, point := range series.Values {
			at, value := must(strconv.ParseFloat(string(point[0]), 64))(p.t), must(strconv.ParseFloat(strings.Trim(string(point[1]), `"`), 64))(p.t)
			if value > drawn.highest {
				drawn.highest = value
			}
			if int64(math.Round(at*1000)) == end.UnixMilli() {
				drawn.now = value
			}
		}
		if !math.IsInf(drawn.highest, -1) {
			curves = append(curves, drawn)
		}
	}
	return curves
}

// draw returns every curve under "TITLE: LEGEND", and complains of a query that never rises above zero.
func (p *prometheus) draw(dashboard grafanaDashboard) (all map[string]curve, complaint string) {
	p.t.Helper()
	all = map[string]curve{}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			curves := p.curves(target.Expr, target.LegendFormat)
			// Kubernetes makes no offers, so there that curve may stay at zero.
			mayBeFlat := onKubernetes && panel.Title == "Offers"
			complaint += unless(slices.ContainsFunc(curves, func(c curve) bool { return c.highest > 0 || mayBeFlat }), "%s has no data. ", target.Expr)
			for _, c := range curves {
				name := panel.Title + ": " + c.legend
				if _, twice := all[name]; twice {
					p.t.Fatalf("two curves are called %q", name)
				}
				all[name] = c
			}
		}
	}
	return all, complaint
}

// unitOf returns Grafana's name for the unit of a query, going by Prometheus's conventions for the names of metrics.
func unitOf(query string) string {
	switch {
	case strings.Contains(query, "_bytes"):
		return "bytes"
	case strings.Contains(query, "histogram_quantile(") && strings.Contains(query, "_seconds_bucket"):
		return "s"
	case strings.Contains(query, "rate("):
		return "ops"
	}
	return "short"
}

// panelValues returns what the API says that some curves should show now.
func (c *cluster) panelValues() map[string]float64 {
	cpus := func(r *api.Resources) float64 { return float64(r.GetMilliCpu()) / 1000 }
	status := c.status()
	values := map[string]float64{
		"CPUs: held, leased and really used: held":     cpus(status.GetHeld()),
		"CPUs: held, leased and really used: leased":   cpus(status.GetLeased()),
		"Memory: held, leased and really used: held":   float64(status.GetHeld().GetMemMib() << 20),
		"Memory: held, leased and really used: leased": float64(status.GetLeased().GetMemMib() << 20),
		"Waiting leases, by reason: queue_maximum":     float64(status.GetWaiting()),
		"Nodes: ready":                                     float64(status.GetNodes()),
		"Outside load, in CPUs: total":                     cpus(status.GetTotal()),
		"Leading, and connected to the cluster: connected": 1,
	}
	for _, q := range must(c.Queues(c.ctx))(c.t).GetQueues() {
		if cpus(q.GetUsed()) > 0 {
			values["Queues' CPUs against fair share: "+q.GetPath()+" leased"] = cpus(q.GetUsed())
			values["Queues' CPUs against fair share: "+q.GetPath()+" fair_share"] = cpus(q.GetFairShare())
		}
	}
	return values
}

// workForEveryPanel takes a worker from a pool and has a lease preempted. It leaves two queues with leases, and three leases waiting.
func (c *cluster) workForEveryPanel() {
	must(c.CreatePool(c.ctx, shellPool(c.t, 1)))(c.t)
	c.awaitPool("", hasReady(1))
	c.runJob(c.takeWorker(c.open(), size(0, 0), api.LeaseWorker_WARM), "echo warm", "warm")
	check(c.t, c.DeletePool(c.ctx, "sh"))

	hog, unit := c.openIn(c.Client, "hog"), c.quarter()
	c.acquire(hog, unit, 4)
	small := c.openIn(c.Client, "small")
	c.sh(c.acquire(small, unit, 1)[0], "true")
	c.awaitCause(small.Ask(client.Request{Size: unit, Count: 3}), api.AskWaiting_QUEUE_MAXIMUM)
}

func TestGrafanasPanelsShowTheBooksThroughAFailover(t *testing.T) {
	parallel(t)
	needPrograms(t, "prometheus")
	var dashboard grafanaDashboard
	check(t, json.Unmarshal(must(os.ReadFile("../monitoring/grafana.json"))(t), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			if got, want := panel.FieldConfig.Defaults.Unit, unitOf(target.Expr); got != want {
				t.Errorf("%q shows %s in the unit %q; want %q", panel.Title, target.Expr, got, want)
			}
		}
	}

	queues := queueFile(t, preempting+`<queue name="small"><maxResources>1024 mb, 1 vcores</maxResources></queue>`)
	c := startClusterOn(t, oneAgent(t), append(startSharedStore(t).flags(), "--queues", queues, "--preemption-notice", "100ms")...)
	standby, second := c.standby()
	first := c.flags[slices.Index(c.flags, "--listen")+1]
	p := startPrometheus(c, first, second)
	// A rate needs a sample from before the work.
	eventually(t, func() string {
		return unless(len(p.curves("sluice_leading", "")) == 2, "Prometheus does not scrape both managers")
	})
	c.workForEveryPanel()

	// Each variable is set as it is when the dashboard opens: to All, or else to its first choice.
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			choices := p.choices(variable.Query)
			if len(choices) == 0 {
				t.Fatalf("the variable %s has no choices", variable.Name)
			}
			p.variables[variable.Name] = cmp.Or(variable.AllValue, choices[0])
		}
	}
	awaitPanels := func(leader string) (curves map[string]curve) {
		t.Helper()
		within(t, patience, scrapeInterval, func() (complaint string) {
			curves, complaint = p.draw(dashboard)
			want := c.panelValues()
			want["Leading, and connected to the cluster: "+leader+" leads"] = 1
			for name, value := range want {
				complaint += unless(curves[name].now == value && value > 0, "%q is %v, and the API says %v. ", name, curves[name].now, value)
			}
			return complaint
		})
		return curves
	}
	awaitPanels(first)

	c.serve.stop(syscall.SIGTERM)
	c.serve = standby
	c.awaitAnswer(c.Client)
	curves := awaitPanels(second)
	for _, name := range []string{"Leases granted and ended: preempted", "Workers taken from pools: hit", "From ask to running: growth median"} {
		if curves[name].highest <= 0 {
			t.Errorf("%q never rose, among %v", name, curves)
		}
	}

	// Grafana writes a choice of several as an escaped pattern.
	p.variables["queue"] = `(root\\.small|root\\.absent)`
	curves, _ = p.draw(dashboard)
	for name := range curves {
		if strings.HasPrefix(name, "Queues'") && !strings.Contains(name, "root.small") {
			t.Errorf("%q is drawn although another queue is chosen", name)
		}
	}
	if _, drawn := curves["Queues' CPUs against fair share: root.small leased"]; !drawn {
		t.Errorf("the chosen queue is not among %v", curves)
	}

	// One Prometheus may scrape several clusters, each as a job.
	p.variables["job"] = "another"
	curves, _ = p.draw(dashboard)
	if len(curves) > 0 {
		t.Errorf("another cluster's dashboard shows %v", curves)
	}
}
