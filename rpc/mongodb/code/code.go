// Package code has MongoDB's error codes, and translates Lapse's errors into them.
//
// It is internal to the server and not for import: it may change in any release.
package code

import (
	"fmt"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Code is one of MongoDB's numbers for a kind of error.
type Code int32

// These are the codes that have a name. MongoDB calls any other code "Location" followed by
// its number, such as Location40413.
const (
	InternalError                            Code = 1
	BadValue                                 Code = 2
	FailedToParse                            Code = 9
	Unauthorized                             Code = 13
	TypeMismatch                             Code = 14
	Overflow                                 Code = 15
	InvalidLength                            Code = 16
	AuthenticationFailed                     Code = 18
	IllegalOperation                         Code = 20
	InvalidBSON                              Code = 22
	NamespaceNotFound                        Code = 26
	IndexNotFound                            Code = 27
	PathNotViable                            Code = 28
	ConflictingUpdateOperators               Code = 40
	CursorNotFound                           Code = 43
	NoMatchingDocument                       Code = 47
	NamespaceExists                          Code = 48
	MaxTimeMSExpired                         Code = 50
	DollarPrefixedFieldName                  Code = 52
	InvalidIDField                           Code = 53
	NotSingleValueField                      Code = 54
	EmptyFieldName                           Code = 56
	CommandNotFound                          Code = 59
	ImmutableField                           Code = 66
	CannotCreateIndex                        Code = 67
	InvalidOptions                           Code = 72
	InvalidNamespace                         Code = 73
	UnknownReplWriteConcern                  Code = 79
	IndexOptionsConflict                     Code = 85
	IndexKeySpecsConflict                    Code = 86
	UnsatisfiableWriteConcern                Code = 100
	WriteConflict                            Code = 112
	CommandNotSupported                      Code = 115
	ConflictingOperationInProgress           Code = 117
	DocumentValidationFailure                Code = 121
	CappedPositionLost                       Code = 136
	CursorInUse                              Code = 143
	ExceededMemoryLimit                      Code = 146
	InvalidPipelineOperator                  Code = 168
	QueryPlanKilled                          Code = 175
	InvalidIndexSpecificationOption          Code = 197
	TransactionTooOld                        Code = 225
	ConversionFailure                        Code = 241
	NoSuchTransaction                        Code = 251
	TransactionCommitted                     Code = 256
	TransactionTooLarge                      Code = 257
	InvalidResumeToken                       Code = 260
	ExceededTimeLimit                        Code = 262
	OperationNotSupportedInTransaction       Code = 263
	IndexBuildAborted                        Code = 276
	ChangeStreamFatalError                   Code = 280
	ChangeStreamHistoryLost                  Code = 286
	QueryExceededMemoryLimitNoDiskUseAllowed Code = 292
	MechanismUnavailable                     Code = 334
	NotWritablePrimary                       Code = 10107
	BSONObjectTooLarge                       Code = 10334
	DuplicateKey                             Code = 11000
	InterruptedAtShutdown                    Code = 11600
	InterruptedDueToReplStateChange          Code = 11602
	OutOfDiskSpace                           Code = 14031
	IDLFailedToParse                         Code = 40414
	IDLUnknownField                          Code = 40415
)

var names = map[Code]string{
	InternalError: "InternalError", BadValue: "BadValue", FailedToParse: "FailedToParse", Unauthorized: "Unauthorized",
	TypeMismatch: "TypeMismatch", InvalidLength: "InvalidLength", AuthenticationFailed: "AuthenticationFailed",
	IllegalOperation: "IllegalOperation", InvalidBSON: "InvalidBSON", NamespaceNotFound: "NamespaceNotFound",
	IndexNotFound: "IndexNotFound", PathNotViable: "PathNotViable", ConflictingUpdateOperators: "ConflictingUpdateOperators",
	CursorNotFound: "CursorNotFound", NoMatchingDocument: "NoMatchingDocument", NamespaceExists: "NamespaceExists",
	MaxTimeMSExpired: "MaxTimeMSExpired", DollarPrefixedFieldName: "DollarPrefixedFieldName", InvalidIDField: "InvalidIdField",
	NotSingleValueField: "NotSingleValueField", EmptyFieldName: "EmptyFieldName", CommandNotFound: "CommandNotFound",
	ImmutableField: "ImmutableField", CannotCreateIndex: "CannotCreateIndex", InvalidOptions: "InvalidOptions",
	InvalidNamespace: "InvalidNamespace", UnknownReplWriteConcern: "UnknownReplWriteConcern", IndexOptionsConflict: "IndexOptionsConflict",
	IndexKeySpecsConflict: "IndexKeySpecsConflict", UnsatisfiableWriteConcern: "UnsatisfiableWriteConcern",
	WriteConflict: "WriteConflict", CommandNotSupported: "CommandNotSupported", DocumentValidationFailure: "DocumentValidationFailure",
	CursorInUse: "CursorInUse", ExceededMemoryLimit: "ExceededMemoryLimit", InvalidPipelineOperator: "InvalidPipelineOperator",
	QueryPlanKilled: "QueryPlanKilled", InvalidIndexSpecificationOption: "InvalidIndexSpecificationOption",
	InvalidResumeToken: "InvalidResumeToken", ExceededTimeLimit: "ExceededTimeLimit", IndexBuildAborted: "IndexBuildAborted",
	ChangeStreamFatalError: "ChangeStreamFatalError", TransactionTooOld: "TransactionTooOld",
	ChangeStreamHistoryLost: "ChangeStreamHistoryLost", QueryExceededMemoryLimitNoDiskUseAllowed: "QueryExceededMemoryLimitNoDiskUseAllowed",
	MechanismUnavailable: "MechanismUnavailable", NotWritablePrimary: "NotWritablePrimary", BSONObjectTooLarge: "BSONObjectTooLarge",
	DuplicateKey: "DuplicateKey", InterruptedAtShutdown: "InterruptedAtShutdown", InterruptedDueToReplStateChange: "InterruptedDueToReplStateChange",
	Overflow: "Overflow", ConversionFailure: "ConversionFailure",
	OutOfDiskSpace: "OutOfDiskSpace", IDLFailedToParse: "IDLFailedToParse", IDLUnknownField: "IDLUnknownField",
	ConflictingOperationInProgress: "ConflictingOperationInProgress", CappedPositionLost: "CappedPositionLost", NoSuchTransaction: "NoSuchTransaction",
	TransactionCommitted: "TransactionCommitted", TransactionTooLarge: "TransactionTooLarge", OperationNotSupportedInTransaction: "OperationNotSupportedInTransaction",
}

func (c Code) String() string {
	if name, ok := names[c]; ok {
		return name
	}
	return "Location" + strconv.Itoa(int(c))
}

// Error is an error in the form that is sent to a driver.
type Error struct {
	Code    Code
	Message string
	// Details has further fields of the reply, if any.
	Details bson.Raw `bson:",omitempty"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an Error of this kind.
func (c Code) Errorf(format string, args ...any) error {
	return &Error{Code: c, Message: fmt.Sprintf(format, args...)}
}

// Unsupported returns the Error for a feature of MongoDB that the door lacks.
func Unsupported(feature string, args ...any) error {
	return CommandNotSupported.Errorf("Lapse does not support "+feature, args...)
}
