// Loads main.dll, and runs, calls or tests it. The arguments are the folder of its packages, the
// mode, and for calls the function's name. Tests that are `apart` start another host, which is to
// `serve` them the assembly `answer`.
using System;
using System.IO;
using System.Linq;
using System.Reflection;
using System.Runtime.Loader;
using System.Text;
using System.Text.Json;
using System.Threading.Tasks;

namespace Temper;

public static class Host
{
    const BindingFlags Any = BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.Static
        | BindingFlags.Instance | BindingFlags.DeclaredOnly;

    static int Main(string[] arguments)
    {
        AssemblyLoadContext.Default.Resolving += (context, name) =>
        {
            string file = Path.Combine(arguments[0], name.Name + ".dll");
            return File.Exists(file) ? context.LoadFromAssemblyPath(file) : null;
        };
        byte[] image = File.ReadAllBytes(arguments[1] == "serve" ? "answer" : "main.dll");
        Assembly completion = AssemblyLoadContext.Default.LoadFromStream(new MemoryStream(image));
        switch (arguments[1])
        {
            case "calls": Calls(completion, arguments[2]); break;
            case "asserts": Asserts(completion, arguments is [_, _, "apart"] ? Stub.Connect([arguments[0], "serve"]) : null); break;
            case "serve": Stub.Serve(completion); break;
            default: return Script(completion.EntryPoint!);
        }
        // Threads that the completion left have no more to say.
        Environment.Exit(0);
        return 0;
    }

    // Runs the Main of the tests.
    public static void Start(Type tests)
    {
        if (Enter(tests.GetMethod("Main", Any)!) is int code and not 0) End($"failed the tests returned {code}");
    }

    internal static void End(string line)
    {
        Tell(line);
        Environment.Exit(0);
    }

    static int Script(MethodInfo main)
    {
        try
        {
            return Enter(main) as int? ?? Environment.ExitCode;
        }
        catch (Exception error)
        {
            Console.Error.WriteLine($"Unhandled exception. {error}");
            Environment.Exit(1);
            return 1;
        }
    }

    // Without a `secret`, the tests return it.
    static void Asserts(Assembly completion, string? secret)
    {
        Type tests = completion.GetTypes().Single(type => type.Name == "TemperTests");
        try
        {
            object? returned = Invoke(tests.GetMethod("Run", Any)!, []);
            Tell($"passed {secret ?? returned}");
        }
        catch (Exception error)
        {
            bool isTheirs = error.TargetSite?.DeclaringType?.Namespace?.StartsWith(tests.Namespace!) == true;
            Tell($"{(isTheirs && error is not SystemException ? "failed" : "raised")} {Describe(error)}");
        }
    }

    static void Calls(Assembly completion, string name)
    {
        var named = Methods(completion, name);
        if (named.Length == 0) End($"unloaded there is no method {name}");
        using JsonDocument cases = JsonDocument.Parse(Console.OpenStandardInput(), new() { MaxDepth = 256 });
        foreach (JsonElement given in cases.RootElement.EnumerateArray())
        {
            try
            {
                int count = given.GetArrayLength();
                MethodInfo method = named.FirstOrDefault(each => each.GetParameters().Length == count) ?? named[0];
                object? Read(ParameterInfo parameter, int index) =>
                    index < count ? Plain.Decode(given[index], parameter.ParameterType) : Type.Missing;
                Tell($"value {Plain.Encode(Invoke(method, method.GetParameters().Select(Read).ToArray()), 0)}");
            }
            catch (Exception error)
            {
                Tell(error is NotPlainException ? $"object {error.Message}" : $"raised {Describe(error)}");
            }
        }
    }

    internal static MethodInfo[] Methods(Assembly completion, string name) =>
        completion.GetTypes().SelectMany(type => type.GetMethods(Any)).Where(method => method.Name == name).ToArray();

    static object? Enter(MethodInfo main) => Invoke(main, main.GetParameters().Length == 0 ? [] : [Array.Empty<string>()]);

    internal static object? Invoke(MethodInfo method, object?[] arguments)
    {
        object? target = method.IsStatic ? null : Activator.CreateInstance(method.DeclaringType!, nonPublic: true);
        object? result = method.Invoke(target, BindingFlags.DoNotWrapExceptions, null, arguments, null);
        if (result is not Task task) return result;
        task.GetAwaiter().GetResult();
        return method.ReturnType.GetProperty("Result")?.GetValue(task);
    }

    static string Describe(Exception error) => $"{error.GetType().Name}: {error.Message}";

    internal static void Tell(string line)
    {
        using Stream stdout = Console.OpenStandardOutput();
        stdout.Write(Encoding.UTF8.GetBytes($"\n\u001e{line.Replace('\n', ' ')}\n"));
    }
}
