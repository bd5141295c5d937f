//go:build !linux

package powerloss

import "errors"

var errNotLinux = errors.New("power failures need Linux")

func interceptSyncs() error { return errNotLinux }

func identify(string) (fileID, error) { return "", errNotLinux }
