package executortest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/galley/galley/executor"
	"github.com/galley/galley/executor/executortest"
)

// The tests in this file are those of docs/executortest.md.

// A signupService sends each new user a mail in the background.
type signupService struct {
	pool     *executor.Pool
	sendMail executor.Task
}

func (s signupService) signUp(ctx context.Context) error {
	return s.pool.Execute(ctx, s.sendMail, executor.Named("welcome mail"), executor.Retry(executor.Backoff{Attempts: 3, First: time.Minute}))
}

func TestSignUp_RetriesTheMail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, attemptCount := executortest.NewPool(t), 0
		service := signupService{pool, func(context.Context) error {
			attemptCount++
			if attemptCount == 1 {
				return errors.New("server is busy")
			}
			return nil
		}}
		if err := errors.Join(service.signUp(t.Context()), pool.Wait(t.Context())); err != nil {
			t.Fatal(err)
		}
		if attemptCount != 2 {
			t.Errorf("there were %d attempts, expected 2", attemptCount)
		}
	})
}

func TestSignUp_FailsUnderOverload(t *testing.T) {
	service := signupService{pool: executortest.NewSaturatedPool(t), sendMail: succeed}
	if err := service.signUp(t.Context()); !errors.Is(err, executor.ErrFull) {
		t.Errorf("signUp returned %v, expected ErrFull", err)
	}
}
