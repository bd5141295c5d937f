package node

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/dustin/go-humanize"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/internal/base/datadir"
	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/encryption"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/internal/consensus/logstore"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/disk"
	"github.com/lapse/lapse/node/testclock"
	"github.com/lapse/lapse/node/transfer"
	"github.com/lapse/lapse/ttl"
)

func (n *Node) open() (err error) {
	if n.config.Key != nil {
		if n.root, _, err = n.config.Key.Root(); err != nil {
			return err
		}
	}
	if n.dir, err = datadir.Open(n.config.Dir); err != nil {
		return err
	}
	n.closers = append(n.closers, n.dir.Close)
	// The key is checked before anything is written, so that a wrong one changes nothing.
	key, err := n.dir.Unlock(n.config.DataKey, n.config.PreviousDataKey)
	if err != nil {
		return err
	}
	disk.MakeRoomToStart(n.dir, n.config.StateFS, n.config.Logger)
	self, err := n.identify()
	if err != nil {
		return err
	}
	n.id, n.name, n.log = self.ID, self.Name, n.config.Logger.With("member", self.Name)
	if n.config.DataKey != nil {
		if self, key, err = n.encrypt(self, key); err != nil {
			return err
		}
	}
	source := n.config.Time
	if self.HasTestClock() {
		if n.testClock, err = testclock.Open(n.dir, self); err != nil {
			return err
		}
		source = n.testClock
		n.log.Warn("running on a test clock, which stands still until: lapse clock advance", "clock", source.Read().Wall)
	}
	n.stepFilter = ttl.NewStepFilter(source, n.dir.BootedAt(source.Boot().ID))
	n.clock = ttl.NewClock(n.stepFilter, n.config.MaxClockOffset)

	n.eraser, n.disk = n.newEraser(), n.newDiskKeeper()
	n.machine, err = fsm.Open(fsm.Options{
		Dir: n.dir.StatePath(), FS: key.FS(n.config.StateFS), Logger: n.log, OnApplied: n.applied, OnProgress: n.diskTimers.Apply.NoteProgress,
		BeforeRaise: n.recordFormat, Version: n.config.Version, CacheBytes: n.memory.Cache,
		MakeRoom: n.disk.ReleaseBallast, Stopping: n.ctx.Done(),
	})
	if err != nil {
		return n.explainDamage(err)
	}
	n.closers = append(n.closers, n.closeState)
	if n.store, err = logstore.Open(n.dir.LogPath(), n.machine, key); err != nil {
		return n.dir.Damaged(err)
	}
	n.closers = append(n.closers, n.store.Close)
	n.store.OnFullDisk(func() bool { return n.disk.AwaitRoomForLog(n.ctx) })
	n.store.BeforeWrite = n.config.BeforeLogWrite
	n.eraser.Attach(n.machine, n.store)
	n.disk.Attach(n.machine, n.store)
	last, _ := n.store.LastIndex()
	n.replayed.Store(last > 0 && n.machine.Applied() >= last)

	config, err := n.clusterConfig(self)
	if err != nil {
		return err
	}
	self = self.WithFormat(n.machine.Format(), n.config.Version)
	self.Boot++
	if err := n.dir.SaveMember(self); err != nil {
		return err
	}
	if n.cluster, err = cluster.Start(config, n.dir, self, n.log); err != nil {
		return err
	}
	n.closers = append(n.closers, n.cluster.Close)
	n.log.Info("started", "version", n.config.Version, "format", self.Format, "id", n.id, "data", n.config.Dir,
		"encrypted", self.Encrypted(), "data_key_id", cmp.Or(self.Encryption.KeyID, "none"),
		"peer", n.cluster.Addresses(n.id).Peer, "gossip", n.cluster.GossipAddress(), "applied", n.machine.Applied())
	return nil
}

// encrypt leaves the data directory wholly encrypted, and its key wrapped by the configured data key. key is the
// directory's key, or nil if it has none yet. encrypt returns the member's identity as saved in the directory, and
// the directory's key.
func (n *Node) encrypt(self datadir.Member, key *encryption.DirectoryKey) (datadir.Member, *encryption.DirectoryKey, error) {
	if key == nil {
		if n.config.KeepFormat && self.Format == pb.FirstFormat {
			return self, nil, errors.New("--keep-format lets lapse 1.0.0 return, and that cannot read a directory which --data-key has encrypted; " +
				"finish the upgrade first, or leave out one of the two")
		}
		key, self.Encryption.Unfinished = encryption.NewDirectoryKey(), true
	}
	if previous := self.Encryption.KeyID; previous != n.config.DataKey.ID() {
		self = self.WithKey(key, n.config.DataKey)
		if err := n.dir.SaveMember(self); err != nil {
			return self, nil, err
		}
		if previous != "" {
			n.log.Info("changed the data key; --previous-data-key is no longer needed", "from", previous, "to", self.Encryption.KeyID)
		}
	}
	if self.Encryption.Unfinished {
		n.log.Info("encrypting the data directory before serving", "data", n.config.Dir)
	}
	self, err := n.dir.FinishEncrypting(self, key, n.config.StateFS, logstore.Encrypt)
	return self, key, err
}

// explainDamage adds advice on how to recover to an error from the state machine, if the error is about a damaged
// file.
func (n *Node) explainDamage(err error) error {
	if info := pebble.ExtractDataCorruptionInfo(err); info != nil {
		return n.dir.Damaged(fmt.Errorf("%s: %w", info.Path, info.Details))
	}
	if pebble.IsCorruptionError(err) {
		return n.dir.Damaged(err)
	}
	return err
}

// identify returns the identity stored in the data directory. In a new directory, it names the member and saves
// that.
func (n *Node) identify() (datadir.Member, error) {
	self, err := n.dir.Member()
	if err == nil {
		self, err = n.dir.ChooseClock(self, n.config.TestClock, n.config.Time.Read().Wall, n.config.Version)
	}
	given := n.config.Name
	switch {
	case err != nil:
		return self, err
	case self.Name != "" && given != "" && given != self.Name:
		return self, fmt.Errorf("the data directory %s belongs to the member %s, not to %s; give the right --name or --data",
			n.dir, self.Name, given)
	case self.Name != "":
		return self, nil
	case given == "" && len(n.config.Cluster.Join)+len(n.config.Cluster.Voters) > 0:
		return self, errors.New("a member of a cluster needs a --name of its own")
	}
	self.Name = cmp.Or(given, defaultName)
	return self, n.dir.SaveMember(self)
}

func (n *Node) clusterConfig(self datadir.Member) (cluster.Config, error) {
	config := n.config.Cluster
	config.ElectionTimeout, config.HoldsData = n.config.ElectionTimeout, n.machine.Applied() > 0
	if len(config.Join)+len(config.Voters) == 0 {
		config.Voters = []string{self.Name}
	}
	if self.Cluster != "" {
		return config, nil
	}
	switch {
	case n.config.Replica && (len(config.Join) == 0 || slices.Contains(config.Voters, self.Name)):
		return config, errors.New("a replica cannot found a cluster; give --replica with --join, and leave its name out of --voters")
	case config.HoldsData && (len(config.Join) > 0 || !slices.Equal(config.Voters, []string{self.Name})):
		return config, fmt.Errorf("the data directory %s holds data from another cluster; "+
			"start it alone, without --join and --voters, and let others join it", n.dir)
	case len(config.Join) == 0 && !slices.Contains(config.Voters, self.Name):
		return config, fmt.Errorf("%s is not among --voters, so it needs --join to find the cluster", self.Name)
	}
	return config, nil
}

func (n *Node) newDiskKeeper() *disk.Keeper {
	return disk.New(disk.Config{
		Dir: n.dir, FS: n.config.StateFS, Log: n.log, MinFree: n.config.MinFree, Encrypted: n.config.DataKey != nil,
		TrailingLog: n.config.TrailingLog, TrailingLogIsDefault: n.config.TrailingLog == defaultTrailingLog,
		Timers: &n.diskTimers, AfterSnapshot: n.forgetRemoved, ReportShortage: n.catchUp,
		Raft: func() *consensus.Raft { return n.leaderState.Load().Raft },
	})
}

func (n *Node) newSender() *transfer.Sender {
	return &transfer.Sender{
		Machine: n.machine, Log: n.log, Timeout: n.config.InstallTimeout, Peer: n.cluster.Peer, Probe: n.probe,
		Address: func(id string) string { return n.cluster.Addresses(id).Peer },
		BeginRead: func(id string) func() {
			return n.readers.Begin("transfer", n.name, "the state is being sent to "+n.leaderState.Load().Raft.Members().WithID(id).Name, n.Now())
		},
	}
}

func (n *Node) newReceiver() *transfer.Receiver {
	return &transfer.Receiver{
		Context: n.ctx, Name: n.name, Machine: n.machine, Log: n.log, Timeout: n.config.InstallTimeout,
		DiskUsage: func() (vfs.DiskUsage, error) { return n.config.StateFS.GetDiskUsage(n.dir.StatePath()) },
	}
}

// explainFullDisk replaces the error of a start that failed for lack of space, which could otherwise be mistaken
// for damage.
func (n *Node) explainFullDisk(err error) error {
	if !diskspace.IsFull(err) {
		return err
	}
	const enough = 16 << 20
	return fmt.Errorf("the disk of %s is full, and the member has nothing on it that it can give up; "+
		"free %s on it and start again, and delete nothing in that directory", n.config.Dir, humanize.IBytes(enough))
}

// closeState closes the state machine. It ignores a final flush that finds the disk full, since the log holds
// everything that the flush would have written.
func (n *Node) closeState() error {
	if err := n.machine.Close(); !diskspace.IsFull(err) {
		return err
	}
	return nil
}
