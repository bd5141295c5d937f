package kinds

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/lapse/lapse/fsm/auditlog"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/pb"
)

// Command is a row of the table commands, and has the properties of one kind of command. Every function field
// is set, and is given a command of that kind.
type Command struct {
	// validate checks the part of a client's command that is special to its kind.
	validate func(*pb.Command) error
	// needs returns the access that the command asks of a token, beyond what its operations ask.
	needs func(*pb.Command) []access.Need
	// operations returns what the command does to records that it names by collection and key.
	operations func(*pb.Command) []*pb.Operation
	// Disk returns how the command uses the disk, beyond what its operations write.
	Disk func(*pb.Command) DiskUse
	// ReplyClass returns the class that the command's reply has unless its size makes it a LargeReply. The pb.Result
	// argument is nil if the command has yet to be executed.
	ReplyClass func(*pb.Command, *pb.Result) ReplyClass
	// Audit returns what the audit log records of a command that has succeeded, without the actor and the time.
	Audit func(*pb.Command, *pb.Result) []auditlog.Change

	// Undoable is set if the command can still be undone after it has succeeded, when there proves to be no room for
	// its reply. For any other command, the room is checked before it is executed.
	Undoable bool
	// Alone is set if the command must be the only one in its log entry.
	Alone bool
	// ChangesNothing is set if the command leaves the state as it is, though its entry still advances the clock. Any
	// member may then send it to the leader, and send it again if its outcome is unknown. The leader neither validates
	// it nor checks the disks for it.
	ChangesNothing bool
	// OnlyAudits is set if the command changes nothing but the audit log, and is recorded there only once even if it is
	// repeated. The leader does not check the disks for it, since that log is bounded, and it may be sent again if its
	// outcome is unknown.
	OnlyAudits bool
}

// DiskUse says how a command uses the disk. Package estimate turns it into a number of bytes.
type DiskUse struct {
	// Class says how much of the disk's reserve the command may use. The command's operations can change the
	// class.
	Class diskspace.Class
	// SettingsOf names a collection whose settings the command changes. If that collection exists and the command is
	// small, the command's class is diskspace.Removal, so that an operator can still free a full disk.
	SettingsOf string
	// StoresCommand is set if the state grows by about the size of the command.
	StoresCommand bool
	// WalksRecords is set if the command rewrites or indexes records that it does not name, up to state.MaxWalkBytes.
	WalksRecords bool
}

// ReplyClass says how much of the bound on stored replies a reply may use.
type ReplyClass int

const (
	// AdministrativeReply is a small reply to a command that needs the role admin. Such replies may use all of the
	// bound, so that an operator can still stop whoever has filled the rest.
	AdministrativeReply ReplyClass = iota
	// RemovalReply is a small reply to a command that has deleted a record. Such replies may use all but a 64th
	// of the bound.
	RemovalReply
	// SmallReply is any other small reply. Such replies may use all but a sixteenth of the bound.
	SmallReply
	// LargeReply is any reply that is not small, whatever its command. Package reply defines the size up to which
	// a reply is small. Such replies together may use half of the bound.
	LargeReply
)

// commands has a row for each field of the oneof pb.Command.Kind.
var commands = map[reflect.Type]*Command{
	// Commands on records.
	reflect.TypeFor[*pb.Command_Write](): {
		validate: validateWrite, needs: noFurtherNeeds,
		operations: func(c *pb.Command) []*pb.Operation { return c.GetWrite().GetOperations() },
		Disk:       disk(DiskUse{Class: diskspace.Update}), ReplyClass: writeReplyClass, Undoable: true,
		Audit: auditOperations,
	},
	reflect.TypeFor[*pb.Command_Import](): {
		validate: validateImport, needs: noFurtherNeeds,
		operations: func(c *pb.Command) []*pb.Operation { return c.GetImport().GetRows() },
		Disk:       disk(DiskUse{Class: diskspace.Update}), ReplyClass: always(SmallReply),
		Audit: auditOperations,
	},
	reflect.TypeFor[*pb.Command_DeleteMatching](): {
		validate: func(c *pb.Command) error { return validate.DeleteMatching(c.GetDeleteMatching()) },
		needs: func(c *pb.Command) []access.Need {
			return []access.Need{access.Write(c.GetDeleteMatching().GetCollection())}
		},
		operations: matchingDeletes,
		Disk:       disk(DiskUse{Class: diskspace.Update}), ReplyClass: deleteMatchingReplyClass, Undoable: true,
		Audit: notAudited,
	},
	reflect.TypeFor[*pb.Command_TouchMatching](): {
		validate: func(c *pb.Command) error { return validate.TouchMatching(c.GetTouchMatching()) },
		needs: func(c *pb.Command) []access.Need {
			return []access.Need{access.Write(c.GetTouchMatching().GetCollection())}
		},
		operations: matchingTouches,
		Disk:       disk(DiskUse{Class: diskspace.Update}), ReplyClass: always(SmallReply), Undoable: true,
		Audit: notAudited,
	},
	reflect.TypeFor[*pb.Command_Erase](): {
		validate: func(c *pb.Command) error { return validate.Erase(c.GetErase()) },
		needs:    func(c *pb.Command) []access.Need { return admin(c.GetErase().GetCollection()) }, operations: noOperations,
		Disk: disk(DiskUse{Class: diskspace.Removal}), ReplyClass: always(AdministrativeReply), Undoable: true,
		Audit: auditErase,
	},
	reflect.TypeFor[*pb.Command_Redact](): {
		validate: func(c *pb.Command) error { return validate.Redact(c.GetRedact()) },
		needs:    func(c *pb.Command) []access.Need { return admin(c.GetRedact().GetCollection()) }, operations: noOperations,
		Disk: disk(DiskUse{Class: diskspace.Removal, WalksRecords: true}), ReplyClass: always(AdministrativeReply), Alone: true,
		Audit: auditRedact,
	},
	reflect.TypeFor[*pb.Command_Rescue](): {
		validate: func(c *pb.Command) error { return validate.Rescue(c.GetRescue()) },
		needs:    func(c *pb.Command) []access.Need { return admin(c.GetRescue().GetCollection()) }, operations: noOperations,
		Disk: disk(DiskUse{Class: diskspace.Update, WalksRecords: true}), ReplyClass: always(AdministrativeReply),
		Audit: auditRescue,
	},

	// Commands on a collection.
	reflect.TypeFor[*pb.Command_SetCollection](): {
		validate: func(c *pb.Command) error { return validate.Settings(c.GetSetCollection()) },
		needs:    setCollectionNeeds, operations: noOperations,
		Disk: func(c *pb.Command) DiskUse { return settingsOf(c.GetSetCollection().GetName()) }, ReplyClass: always(AdministrativeReply),
		Audit: oneEntry(auditSettings),
	},
	reflect.TypeFor[*pb.Command_Define](): {
		validate: func(c *pb.Command) error { return validate.Define(c.GetDefine()) },
		needs:    func(c *pb.Command) []access.Need { return admin(c.GetDefine().GetCollection()) }, operations: noOperations,
		Disk: defineDisk, ReplyClass: always(AdministrativeReply),
		Audit: auditDefine,
	},
	reflect.TypeFor[*pb.Command_DropCollection](): {
		validate: func(c *pb.Command) error { return validate.Collection(c.GetDropCollection().GetName()) },
		needs:    func(c *pb.Command) []access.Need { return admin(c.GetDropCollection().GetName()) }, operations: noOperations,
		Disk: func(c *pb.Command) DiskUse { return settingsOf(c.GetDropCollection().GetName()) }, ReplyClass: always(AdministrativeReply),
		Audit: oneEntry(auditDrop),
	},
	reflect.TypeFor[*pb.Command_RenameCollection](): {
		validate: func(c *pb.Command) error {
			return cmp.Or(validate.Collection(c.GetRenameCollection().GetFrom()), validate.Collection(c.GetRenameCollection().GetTo()))
		},
		needs: func(c *pb.Command) []access.Need {
			return append(admin(c.GetRenameCollection().GetFrom()), admin(c.GetRenameCollection().GetTo())...)
		},
		operations: noOperations,
		Disk:       func(c *pb.Command) DiskUse { return settingsOf(c.GetRenameCollection().GetFrom()) }, ReplyClass: always(AdministrativeReply), Alone: true,
		Audit: auditRename,
	},
	reflect.TypeFor[*pb.Command_ChangePolicy](): {
		validate: func(c *pb.Command) error { return validate.PolicyChange(c.GetChangePolicy()) },
		needs:    func(c *pb.Command) []access.Need { return admin(c.GetChangePolicy().GetCollection()) }, operations: noOperations,
		Disk: func(c *pb.Command) DiskUse { return settingsOf(c.GetChangePolicy().GetCollection()) }, ReplyClass: always(AdministrativeReply),
		Audit: oneEntry(auditPolicy),
	},
	reflect.TypeFor[*pb.Command_HoldMatching](): {
		validate: func(c *pb.Command) error { return validate.HoldMatching(c.GetHoldMatching()) },
		needs:    func(c *pb.Command) []access.Need { return admin(c.GetHoldMatching().GetCollection()) }, operations: noOperations,
		Disk: func(c *pb.Command) DiskUse { return settingsOf(c.GetHoldMatching().GetCollection()) }, ReplyClass: always(AdministrativeReply),
		Audit: oneEntry(auditHoldMatching),
	},
	reflect.TypeFor[*pb.Command_ReleaseMatter](): {
		validate: func(c *pb.Command) error { return validate.ReleaseMatter(c.GetReleaseMatter()) },
		needs:    func(c *pb.Command) []access.Need { return admin(c.GetReleaseMatter().GetCollection()) }, operations: noOperations,
		Disk: func(c *pb.Command) DiskUse { return settingsOf(c.GetReleaseMatter().GetCollection()) }, ReplyClass: always(AdministrativeReply),
		Audit: oneEntry(auditReleaseMatter),
	},
	reflect.TypeFor[*pb.Command_CreateIndex](): {
		validate: func(c *pb.Command) error { return validate.Index(c.GetCreateIndex()) },
		needs:    func(c *pb.Command) []access.Need { return admin(c.GetCreateIndex().GetCollection()) }, operations: noOperations,
		Disk: disk(DiskUse{Class: diskspace.NewData, WalksRecords: true}), ReplyClass: always(AdministrativeReply),
		Audit: oneEntry(auditCreateIndex),
	},
	reflect.TypeFor[*pb.Command_DropIndex](): {
		validate: func(c *pb.Command) error { return validate.Collection(c.GetDropIndex().GetCollection()) },
		needs:    func(c *pb.Command) []access.Need { return admin(c.GetDropIndex().GetCollection()) }, operations: noOperations,
		Disk: func(c *pb.Command) DiskUse { return settingsOf(c.GetDropIndex().GetCollection()) }, ReplyClass: always(AdministrativeReply),
		Audit: oneEntry(auditDropIndex),
	},

	// Commands on a feed.
	reflect.TypeFor[*pb.Command_ChangeConsumer](): {
		validate: func(c *pb.Command) error { return validate.ConsumerChange(c.GetChangeConsumer()) },
		needs:    consumerNeeds, operations: noOperations,
		Disk: consumerDisk, ReplyClass: consumerReplyClass,
		Audit: auditConsumer,
	},
	reflect.TypeFor[*pb.Command_ChangeAction](): {
		validate: func(c *pb.Command) error { return validate.ActionChange(c.GetChangeAction()) },
		needs:    actionNeeds, operations: noOperations,
		Disk: actionDisk, ReplyClass: always(AdministrativeReply),
		Audit: oneEntry(auditAction),
	},
	reflect.TypeFor[*pb.Command_RenewChangeStream](): {
		validate: func(c *pb.Command) error { return validate.Collection(c.GetRenewChangeStream()) },
		needs:    func(c *pb.Command) []access.Need { return []access.Need{access.Read(c.GetRenewChangeStream())} }, operations: noOperations,
		Disk: disk(storesCommand), ReplyClass: always(SmallReply),
		Audit: notAudited,
	},
	reflect.TypeFor[*pb.Command_WatchDatabase](): {
		validate: func(c *pb.Command) error { return validate.DatabaseWatch(c.GetWatchDatabase()) },
		needs:    watchDatabaseNeeds, operations: noOperations,
		Disk: disk(storesCommand), ReplyClass: always(SmallReply),
		Audit: auditWatchDatabase,
	},

	// Commands on tokens.
	reflect.TypeFor[*pb.Command_CreateToken](): {
		validate: func(c *pb.Command) error { return validate.Token(c.GetCreateToken()) }, needs: clusterAdmin, operations: noOperations,
		Disk: disk(storesCommand), ReplyClass: always(AdministrativeReply),
		Audit: oneEntry(auditCreateToken),
	},
	reflect.TypeFor[*pb.Command_RevokeToken](): {
		validate: alwaysValid[*pb.Command], needs: clusterAdmin, operations: noOperations,
		Disk: disk(DiskUse{Class: diskspace.Removal}), ReplyClass: always(AdministrativeReply),
		Audit: oneEntry(auditRevokeToken),
	},
	reflect.TypeFor[*pb.Command_ResumeToken](): {
		validate: alwaysValid[*pb.Command], needs: clusterAdmin, operations: noOperations,
		Disk: disk(storesCommand), ReplyClass: always(AdministrativeReply),
		Audit: oneEntry(auditResumeToken),
	},

	// A member proposes an AuditNote to record in the audit log something that is not a command, such as a backup.
	// Changes of membership are recorded this way too, so SetMember itself is not audited.
	reflect.TypeFor[*pb.Command_AuditNote](): {
		validate: func(c *pb.Command) error { return validate.AuditNote(c.GetAuditNote()) }, needs: clusterAdmin, operations: noOperations,
		Disk: disk(DiskUse{Class: diskspace.Removal, StoresCommand: true}), ReplyClass: always(AdministrativeReply), OnlyAudits: true,
		Audit: auditNote,
	},

	// Commands that only members propose.
	reflect.TypeFor[*pb.Command_Sweep]():          memberOnly(Command{Disk: disk(DiskUse{Class: diskspace.Removal}), Audit: notAudited}),
	reflect.TypeFor[*pb.Command_SetMember]():      memberOnly(Command{Disk: disk(DiskUse{Class: diskspace.Removal}), Audit: notAudited}),
	reflect.TypeFor[*pb.Command_ActionProgress](): memberOnly(Command{Disk: disk(DiskUse{Class: diskspace.Removal}), Audit: notAudited}),
	reflect.TypeFor[*pb.Command_TrimFeed]():       memberOnly(Command{Disk: disk(storesCommand), Audit: notAudited}),
	reflect.TypeFor[*pb.Command_ReleaseImages]():  memberOnly(Command{Disk: disk(storesCommand), Audit: notAudited}),
	reflect.TypeFor[*pb.Command_ResetClock]():     memberOnly(Command{Disk: disk(storesCommand), Alone: true, Audit: auditResetClock}),
	reflect.TypeFor[*pb.Command_RaiseFormat]():    memberOnly(Command{Disk: disk(storesCommand), Alone: true, Audit: notAudited}),
	reflect.TypeFor[*pb.Command_Tick]():           memberOnly(Command{Disk: disk(storesCommand), ChangesNothing: true, Audit: notAudited}),
	reflect.TypeFor[*pb.Command_Pin]():            memberOnly(Command{Disk: disk(storesCommand), ChangesNothing: true, Audit: notAudited}),
}

// noCommand is the row of a command that has no kind.
var noCommand = memberOnly(Command{Disk: disk(storesCommand), Audit: notAudited})

// OfCommand returns the row for a command's kind. The row must not be changed.
func OfCommand(command *pb.Command) *Command {
	return cmp.Or(commands[reflect.TypeOf(command.GetKind())], noCommand)
}

// Operations returns what a command does to the records that it names by collection and key. The candidates of a
// sweep are not among them, since a sweep names collections by id.
func Operations(command *pb.Command) []*pb.Operation { return OfCommand(command).operations(command) }

// memberOnly completes the row of a kind of command that only members propose. Validate refuses it from a client.
func memberOnly(row Command) *Command {
	row.validate = func(*pb.Command) error { return validate.ErrNothingToDo }
	row.needs, row.operations, row.ReplyClass = clusterAdmin, noOperations, always(AdministrativeReply)
	return &row
}

func noOperations(*pb.Command) []*pb.Operation { return nil }

// matchingDeletes returns a delete for each key that a delete by filter may remove.
func matchingDeletes(c *pb.Command) (deletes []*pb.Operation) {
	for _, key := range c.GetDeleteMatching().GetKeys() {
		deletes = append(deletes, &pb.Operation{Collection: c.GetDeleteMatching().Collection, Key: key, Kind: &pb.Operation_Delete{}})
	}
	return deletes
}

// matchingTouches returns a touch for each key that a touch by filter may change.
func matchingTouches(c *pb.Command) (touches []*pb.Operation) {
	m := c.GetTouchMatching()
	for _, key := range m.GetKeys() {
		touches = append(touches, &pb.Operation{Collection: m.Collection, Key: key, Expiry: m.Expiry, Kind: &pb.Operation_Touch{Touch: cmp.Or(m.Touch, &pb.Touch{})}})
	}
	return touches
}

var storesCommand = DiskUse{Class: diskspace.Update, StoresCommand: true}

func disk(use DiskUse) func(*pb.Command) DiskUse { return func(*pb.Command) DiskUse { return use } }

func settingsOf(collection string) DiskUse {
	return DiskUse{Class: diskspace.Update, SettingsOf: collection, StoresCommand: true}
}

func defineDisk(c *pb.Command) DiskUse {
	if len(c.GetDefine().GetCreateIndexes()) > 0 {
		return DiskUse{Class: diskspace.NewData, StoresCommand: true, WalksRecords: true}
	}
	return settingsOf(c.GetDefine().GetCollection())
}

func consumerDisk(c *pb.Command) DiskUse {
	if c.GetChangeConsumer().GetRemove() {
		return DiskUse{Class: diskspace.Removal}
	}
	return DiskUse{Class: diskspace.Update}
}

func always(class ReplyClass) func(*pb.Command, *pb.Result) ReplyClass {
	return func(*pb.Command, *pb.Result) ReplyClass { return class }
}

// writeReplyClass returns RemovalReply for a write that has only deletes, and has removed a record.
func writeReplyClass(c *pb.Command, result *pb.Result) ReplyClass {
	// The result of a delete that has found no record has no revision.
	if slices.ContainsFunc(result.GetRecords(), func(r *pb.Record) bool { return r.Revision != 0 }) &&
		!slices.ContainsFunc(c.GetWrite().GetOperations(), func(op *pb.Operation) bool { return OfOperation(op).Effect != Removes }) {
		return RemovalReply
	}
	return SmallReply
}

func deleteMatchingReplyClass(_ *pb.Command, result *pb.Result) ReplyClass {
	if result.GetDeleted().GetDeleted() > 0 {
		return RemovalReply
	}
	return SmallReply
}

func consumerReplyClass(c *pb.Command, _ *pb.Result) ReplyClass {
	if c.GetChangeConsumer().GetClaim() != nil {
		return SmallReply
	}
	return AdministrativeReply
}
