package executor

import (
	"context"

	"github.com/galley/galley/hooks"
	"github.com/galley/galley/internal/observe"
	"github.com/galley/galley/internal/pool"
)

// A batch is tasks that share a caller and are waited for together. It is the
// mechanism beneath InvokeAll, InvokeAny, Group, Completion and Map.
type batch struct {
	pool.Batch
	pool     *Pool
	observed *observe.Batch
}

// begin calls the BeforeBatch hooks. The activity is nil if the batch ends with the call that began it.
func (b *batch) begin(ctx context.Context, p *Pool, info hooks.BatchInfo, activity observe.Activity) {
	b.pool = p
	b.Init(ctx, &p.core, info.Kind)
	ctx, b.observed = p.core.Observer().BeginBatch(ctx, info, activity)
	b.SetContext(ctx)
}

// describeBatch describes a batch that the caller's caller begins.
func (p *Pool) describeBatch(kind hooks.BatchKind) hooks.BatchInfo {
	return p.core.Observer().DescribeBatch(kind, 2)
}

// setMember makes r the request of a member, which waits for a queue slot under every policy.
func (b *batch) setMember(r *request) {
	r.Kind, r.Context = pool.KindMember, b.Context()
	r.Parent, r.Batch = &b.Parent, &b.Batch
}

// submit submits the task of r as a member.
func (b *batch) submit(r *request) error {
	b.setMember(r)
	return b.pool.submit(r)
}
