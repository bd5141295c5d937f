package dynamodb

import (
	"cmp"
	"errors"
	"strings"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/dynamo"
)

// Tools such as Terraform ask every table about features that Lapse does not have. The operations in this file
// report such a feature as off, accept a request to turn it off, and refuse a request to turn it on.

const disabled = "DISABLED"

// permitAdmin checks that the caller is an admin of the table. A request to change a table's settings needs that
// role even if it changes nothing.
func (c *call) permitAdmin(t *table) error { return c.Node.Permit(c.ctx, access.Admin(t.name)) }

// continuousBackups replies that a table's backups are disabled, unless check returns an error. For a missing table,
// DynamoDB's backup operations return TableNotFoundException in place of ResourceNotFoundException.
func (c *call) continuousBackups(name tableName, check func(*table) error) ([]byte, error) {
	reply, err := c.readTable(name, func(_ *query.Reader, t *table) (any, error) {
		return map[string]any{"ContinuousBackupsDescription": map[string]any{
			"ContinuousBackupsStatus":        disabled,
			"PointInTimeRecoveryDescription": map[string]string{"PointInTimeRecoveryStatus": disabled},
		}}, check(t)
	})
	if r, ok := errors.AsType[*refusal](err); ok && r.Type == notFound.name {
		return nil, tableNotFound.with("Table not found: %s", name)
	}
	return reply, err
}

func (c *call) describeContinuousBackups(in *tableRequest) ([]byte, error) {
	return c.continuousBackups(in.TableName, func(*table) error { return nil })
}

type updateBackupsRequest struct {
	TableName                        tableName
	PointInTimeRecoverySpecification struct {
		PointInTimeRecoveryEnabled *bool
		RecoveryPeriodInDays       int
	}
}

func (c *call) updateContinuousBackups(in *updateBackupsRequest) ([]byte, error) {
	switch enabled := in.PointInTimeRecoverySpecification.PointInTimeRecoveryEnabled; {
	case enabled == nil:
		return nil, missing("PointInTimeRecoverySpecification.PointInTimeRecoveryEnabled")
	case *enabled:
		// This is not ContinuousBackupsUnavailableException, which tells a client to wait and try again.
		return nil, dynamo.Invalid("PointInTimeRecoveryEnabled is not supported: Lapse has no AWS backups; see lapse backup")
	}
	return c.continuousBackups(in.TableName, c.permitAdmin)
}

func (c *call) describeKinesisDestination(in *tableRequest) ([]byte, error) {
	return c.readTable(in.TableName, func(_ *query.Reader, t *table) (any, error) {
		return map[string]any{"TableName": t.name, "KinesisDataStreamDestinations": []any{}}, nil
	})
}

type insightsRequest struct {
	TableName tableName
	IndexName string
}

type insightsStatus struct{ TableName, IndexName, ContributorInsightsStatus string }

func (in *insightsRequest) status(r *query.Reader, t *table) (any, error) {
	if in.IndexName != "" && (t.globalIndex(in.IndexName) < 0 || storedIndex(r, t.name, in.IndexName) == nil) {
		return nil, noSuchIndex(in.IndexName)
	}
	return insightsStatus{t.name, in.IndexName, disabled}, nil
}

func (c *call) describeContributorInsights(in *insightsRequest) ([]byte, error) {
	return c.readTable(in.TableName, in.status)
}

type updateInsightsRequest struct {
	insightsRequest
	ContributorInsightsAction, ContributorInsightsMode string
}

func (c *call) updateContributorInsights(in *updateInsightsRequest) ([]byte, error) {
	if err := needOneOf("ContributorInsightsAction", in.ContributorInsightsAction, "ENABLE", "DISABLE"); err != nil {
		return nil, err
	}
	if in.ContributorInsightsAction == "ENABLE" {
		return nil, dynamo.Invalid("ENABLE is not supported: Lapse has no Contributor Insights; see its metrics")
	}
	return c.readTable(in.TableName, func(r *query.Reader, t *table) (any, error) {
		status, err := in.status(r, t)
		return status, cmp.Or(c.permitAdmin(t), err)
	})
}

type listInsightsRequest struct {
	TableName  tableName
	MaxResults int
	NextToken  string // There is never a next page.
}

func (c *call) listContributorInsights(in *listInsightsRequest) ([]byte, error) {
	none := map[string][]any{"ContributorInsightsSummaries": {}}
	if err := within("MaxResults", in.MaxResults, 0, maxListed); err != nil {
		return nil, err
	}
	if in.TableName == "" {
		return encode(none)
	}
	return c.readTable(in.TableName, func(*query.Reader, *table) (any, error) { return none, nil })
}

var errResourcePolicy = dynamo.Invalid("ResourcePolicy is not supported: Lapse has no resource policies; see lapse token")

// readPolicyOwner answers a request about the resource policy of a table or of one of its streams. It checks that
// the table or the stream exists, and then returns the error from answer, or else an empty reply.
func (c *call) readPolicyOwner(of resource, answer func(*table) error) ([]byte, error) {
	if err := of.check(); err != nil {
		return nil, err
	}
	arn, label, isStream := strings.Cut(string(of.ResourceArn), "/stream/")
	return c.readTable(tableName(arn), func(_ *query.Reader, t *table) (any, error) {
		found := !isStream
		for i := range t.Streams {
			found = found || t.Streams[i].label() == label
		}
		if !found {
			return nil, notFound.with("Requested resource not found: Stream: %.300s not found", of.ResourceArn)
		}
		return struct{}{}, answer(t)
	})
}

func (r resource) noPolicy() error {
	return policyNotFound.with("Resource-based policy not found for the provided ResourceArn: %.300s", r.ResourceArn)
}

func (c *call) getResourcePolicy(in *resource) ([]byte, error) {
	return c.readPolicyOwner(*in, func(*table) error { return in.noPolicy() })
}

type deletePolicyRequest struct {
	resource
	ExpectedRevision string `json:"ExpectedRevisionId"`
}

func (c *call) deleteResourcePolicy(in *deletePolicyRequest) ([]byte, error) {
	return c.readPolicyOwner(in.resource, func(t *table) error {
		if err := c.permitAdmin(t); err != nil || in.ExpectedRevision == "" {
			return err
		}
		return in.noPolicy()
	})
}
