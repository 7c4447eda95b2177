// Package standalone is a Mesos master and its agents inside one process, for `sluice dev` and tests.
//
// It speaks the v1 scheduler, executor and operator HTTP APIs on loopback, starts real executor processes in real
// cgroups, and refuses what Mesos refuses. It behaves as a cluster with framework and executor authentication and
// CFS quotas turned on. Only GET /slaves is open to all.
//
// It differs from Mesos in these ways:
//   - Executors run as the current user, whatever FrameworkInfo.user or CommandInfo.user says.
//   - LAUNCH is the only offer operation, so reservations are static. There are no role weights.
//   - A quota has limits, but no guarantees.
//   - The fetcher extracts no archives, and its cache has no size limit and holds no local file.
//   - A task with a command and no executor runs directly, with no executor process around it.
//   - Maintenance stops at the schedule: no machine goes down. An agent marked gone stays silent.
//   - Nothing is stored: the cluster ends with this process.
package standalone
