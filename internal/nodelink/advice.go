// Package nodelink is what a node and the resource manager say to each other.
package nodelink

// EnforcementAdvice is what an operator must do about an agent whose node cannot enforce.
const EnforcementAdvice = "run the agent as root, with --containerizers=mesos --launcher=linux --isolation=cgroups/cpu,cgroups/mem, " +
	"or run Sluice with --enforce=false"
