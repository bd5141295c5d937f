package main

import (
	"github.com/lapse/lapse/jepsen/nemesis"
	"github.com/lapse/lapse/testkit/testcluster"
)

// smallDiskSize has room for the data of a long run. A full disk takes that much memory.
const smallDiskSize = 512 << 20

// useSmallDisks gives each member a file system of its own. The caller must close them, even after an error.
func useSmallDisks(local *nemesis.Local) error {
	local.Disks = map[*testcluster.Member]nemesis.Disk{}
	for _, m := range local.Members {
		disk, err := testcluster.NewDisk(smallDiskSize)
		if err != nil {
			return err
		}
		local.Disks[m] = disk
		m.UseDisk(disk)
	}
	return nil
}
