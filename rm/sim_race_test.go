//go:build race

package rm

const simDefaultSeeds = 15
