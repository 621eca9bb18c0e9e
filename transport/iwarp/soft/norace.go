//go:build !race

package soft

func beforeWrite() {}

func afterRead() {}
