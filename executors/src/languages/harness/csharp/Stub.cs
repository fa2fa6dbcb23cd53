// Calls from the tests' process to the completion's.
//
// A request is a line on the completion's stdin: the method's name, and its arguments. The reply is a
// record separator and a line on its stdout: the result and the arguments, or `!` and an exception.
// Whatever else it prints, the tests print in its place.
using System;
using System.Collections;
using System.Diagnostics;
using System.Diagnostics.CodeAnalysis;
using System.IO;
using System.Linq;
using System.Reflection;
using System.Runtime.InteropServices;

namespace Temper;

public static class Stub
{
    const int SetDumpable = 4;
    // After this many calls, the judge is told that they are what takes the time.
    const long ManyCalls = 2000;

    static Process? completion;
    static string? secret;
    static long calls;

    public static object? Ask(string name, object?[] arguments)
    {
        string[] sent, reply;
        object?[] values;
        lock (completion!)
        {
            if (++calls == ManyCalls) Host.Tell($"busy {secret}");
            sent = arguments.Select(Wire.Encode).ToArray();
            reply = Exchange(string.Join(' ', sent.Prepend(name))).Split(' ');
            values = reply.Where(word => word != "!").Select(Wire.Decode).ToArray();
        }
        if (reply[0] == "!") throw Standard((string)values[0]!, (string)values[1]!);
        for (int index = 0; index < arguments.Length; index++)
        {
            if (reply[index + 1] != sent[index] && values[index + 1] is IEnumerable items) Wire.Fill(arguments[index]!, items);
        }
        return values[0];
    }

    // Starts the completion's process with these arguments, and gives the secret. The tests are loaded.
    internal static string Connect(string[] arguments)
    {
        secret = new StreamReader(Console.OpenStandardInput()).ReadToEnd();
        // The completion must not reach the tests, their memory or their input.
        File.Delete("main.dll");
        if (prctl(SetDumpable, 0) != 0) Lose();
        completion = Process.Start(new ProcessStartInfo(Environment.ProcessPath!, arguments.Prepend(typeof(Stub).Assembly.Location))
        {
            RedirectStandardInput = true,
            RedirectStandardOutput = true,
            // A path in the first could have no spaces.
            Environment = { ["LD_PRELOAD"] = "main_stack.so", ["LD_LIBRARY_PATH"] = AppContext.BaseDirectory },
        });
        return secret;
    }

    internal static void Serve(Assembly assembly)
    {
        StreamReader requests = new(Console.OpenStandardInput());
        StreamWriter replies = new(Console.OpenStandardOutput()) { AutoFlush = true };
        Console.SetIn(TextReader.Null);
        while (requests.ReadLine()?.Split(' ') is [string name, .. string[] given])
        {
            string reply;
            try
            {
                object?[] arguments = given.Select(Wire.Decode).ToArray();
                MethodInfo method = Host.Methods(assembly, name).MaxBy(each => Fit(each.GetParameters(), arguments))!;
                object?[] omitted = method.GetParameters().Skip(arguments.Length).Select(_ => Type.Missing).ToArray();
                object? result = Host.Invoke(method, arguments.Concat(omitted).ToArray());
                reply = string.Join(' ', arguments.Prepend(result).Select(Wire.Encode));
            }
            catch (Exception error)
            {
                Type type = error.GetType();
                while (type.Assembly != typeof(Exception).Assembly) type = type.BaseType!;
                reply = $"! {Wire.Encode(type.FullName)} {Wire.Encode(error.Message)}";
            }
            replies.Write($"\u001e{reply}\n");
        }
    }

    // How well an overload suits the arguments.
    static (bool, int) Fit(ParameterInfo[] parameters, object?[] arguments) =>
        (parameters.Length == arguments.Length, parameters.Zip(arguments).Count(pair => pair.First.ParameterType.IsInstanceOfType(pair.Second)));

    static string Exchange(string request)
    {
        try
        {
            completion!.StandardInput.Write(request + "\n");
            while (completion.StandardOutput.ReadLine() is string line)
            {
                int mark = line.LastIndexOf('\u001e');
                if (mark != 0) Console.Write(mark < 0 ? line + "\n" : line[..mark]);
                if (mark >= 0) return line[(mark + 1)..];
            }
        }
        catch (IOException)
        {
            // It has ended, as when its output does.
        }
        return Lose();
    }

    static Exception Standard(string name, string message)
    {
        Type? type = typeof(Exception).Assembly.GetType(name);
        var constructor = type?.IsAssignableTo(typeof(Exception)) == true ? type.GetConstructor([typeof(string), typeof(Exception)]) : null;
        return (Exception?)constructor?.Invoke([message, null]) ?? new Exception(message);
    }

    // If this were thrown, a test that expects an exception would pass.
    [DoesNotReturn]
    static string Lose()
    {
        Console.Error.WriteLine("error: the answer's process ended before the tests did");
        Environment.Exit(1);
        throw new UnreachableException();
    }

    [DllImport("libc")]
    static extern int prctl(int option, nuint value);
}
