package taskctx

import "context"

// An Overlay is a plugin's values on top of a base context. A plugin implements it
// so that contexts stay shallow when a task submits with its own context,
// generation after generation.
type Overlay interface {
	context.Context

	// Base returns the context that the plugin's values are added to.
	Base() context.Context

	// Rebase puts the same values on top of another base. If that base is itself
	// an overlay whose values these hide, the result leaves it out.
	Rebase(base context.Context) context.Context
}

// WithoutCancel is [context.WithoutCancel] as a layer that [StripLayers] removes.
func WithoutCancel(ctx context.Context) context.Context {
	return &uncancelable{Context: context.WithoutCancel(ctx), base: ctx}
}

type uncancelable struct {
	context.Context
	base context.Context
}

// StripLayers returns a context with the values of ctx, without the layers that
// only made it a task's context.
func StripLayers(ctx context.Context) context.Context {
	switch c := ctx.(type) {
	case *Context:
		return c.values
	case *uncancelable:
		return StripLayers(c.base)
	case Overlay:
		return c.Rebase(StripLayers(c.Base()))
	}
	return ctx
}
