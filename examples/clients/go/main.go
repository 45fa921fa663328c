// Submits a job file to Phaseline, follows the job, and exits by its state.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "submit/phaselinev1"
)

const (
	noOutcome = 2
	tries     = 5
)

var exitCodes = map[pb.State]int{
	pb.State_STATE_SUCCEEDED: 0,
	pb.State_STATE_FAILED:    1,
	pb.State_STATE_CANCELLED: 130,
}

func main() {
	job, err := run(os.Args[1:])
	if err != nil {
		explain(err)
		os.Exit(noOutcome)
	}
	for _, phase := range job.Phases {
		for _, step := range phase.Steps {
			if step.State == pb.State_STATE_FAILED {
				fmt.Fprintf(os.Stderr, "%s: %s\n", step.Name, step.GetError().GetMessage())
			}
		}
	}
	os.Exit(exitCodes[job.State])
}

// run returns the job once it has ended. The key makes it safe to start over after an outage.
func run(args []string) (*pb.Job, error) {
	if len(args) < 1 || len(args) > 2 {
		return nil, errors.New("usage: submit FILE [IDEMPOTENCY_KEY]")
	}
	document, err := os.ReadFile(args[0])
	if err != nil {
		return nil, err
	}
	request := &pb.SubmitJobRequest{Document: string(document), FileName: filepath.Base(args[0]), IdempotencyKey: rand.Text()}
	if len(args) == 2 {
		request.IdempotencyKey = args[1]
	}
	conn, err := connect()
	if err != nil {
		return nil, err
	}
	defer conn.Close()

	ctx := metadata.AppendToOutgoingContext(context.Background(), "authorization", "Bearer "+os.Getenv("PHASELINE_TOKEN"))
	if project := os.Getenv("PHASELINE_PROJECT"); project != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "phaseline-project", project)
	}
	for try := 1; ; try++ {
		job, err := submitAndWatch(ctx, pb.NewJobServiceClient(conn), request)
		if status.Code(err) != codes.Unavailable || try == tries {
			return job, err
		}
		time.Sleep(time.Second)
	}
}

func submitAndWatch(ctx context.Context, jobs pb.JobServiceClient, request *pb.SubmitJobRequest) (*pb.Job, error) {
	job, err := jobs.SubmitJob(ctx, request)
	if err != nil {
		return nil, err
	}
	reports, err := jobs.WatchJob(ctx, &pb.WatchJobRequest{Id: job.Id})
	if err != nil {
		return nil, err
	}
	for {
		if job, err = reports.Recv(); err != nil {
			return nil, err
		}
		fmt.Println(job.Id, job.State)
		if _, ended := exitCodes[job.State]; ended {
			return job, nil
		}
	}
}

func connect() (*grpc.ClientConn, error) {
	first, _, _ := strings.Cut(cmp.Or(os.Getenv("PHASELINE_URL"), "http://127.0.0.1:7450"), ",")
	address, err := url.Parse(first)
	if err != nil {
		return nil, err
	}
	if address.Scheme == "http" {
		return grpc.Dial(address.Host, grpc.WithInsecure())
	}
	config := &tls.Config{}
	if path := os.Getenv("PHASELINE_TLS_CA"); path != "" {
		authority, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authority) {
			return nil, fmt.Errorf("%s holds no PEM certificate", path)
		}
	}
	if path := os.Getenv("PHASELINE_TLS_CLIENT_CERT"); path != "" {
		identity, err := tls.LoadX509KeyPair(path, os.Getenv("PHASELINE_TLS_CLIENT_KEY"))
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{identity}
	}
	return grpc.Dial(address.Host, grpc.WithTransportCredentials(credentials.NewTLS(config)))
}

func explain(err error) {
	for _, detail := range status.Convert(err).Details() {
		if refusal, ok := detail.(*pb.Refusal); ok {
			for _, d := range refusal.Diagnostics {
				fmt.Fprintf(os.Stderr, "%s:%d:%d: %s\n", d.File, d.Line, d.Column, d.Message)
				if d.Hint != "" {
					fmt.Fprintln(os.Stderr, " ", d.Hint)
				}
			}
			return
		}
	}
	fmt.Fprintln(os.Stderr, err)
}
