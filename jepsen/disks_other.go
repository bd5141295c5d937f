//go:build !linux

package main

import (
	"errors"

	"github.com/lapse/lapse/jepsen/nemesis"
)

func useSmallDisks(*nemesis.Local) error { return errors.New("small disks need Linux") }
