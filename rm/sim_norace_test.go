//go:build !race

package rm

const simDefaultSeeds = simFullSeeds
