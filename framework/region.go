package framework

import mesos "github.com/mesos/mesos-go/api/v1/lib"

// regionOf returns "" for a master or an agent that has no --domain.
func regionOf(domain *mesos.DomainInfo) string {
	return domain.GetFaultDomain().GetRegion().Name
}

// isRemote reports whether an agent is in another region than the master. Mesos lists such an agent, but offers it
// only to frameworks that are REGION_AWARE. Sluice is not, since its users take any agent to be near the others.
func (s *Scheduler) isRemote(agent *mesos.AgentInfo) bool {
	own, masters := regionOf(agent.Domain), s.subscription().region
	return own != "" && masters != "" && own != masters
}
